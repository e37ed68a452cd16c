"""The files of an MLflow model, written without MLflow. It carries this package's source, so needs no index."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from mmr_dist.bundle.manifest import Manifest
from mmr_dist.core.kinds import get_kind

BUNDLE_DIRECTORY = "data/bundle"
MLFLOW_REQUIREMENT = "mlflow>=2.14"
# The imports of loading and prediction. Pinned to the exporter's versions, so that predictions are identical.
PREDICTION_LIBRARIES = (
    "numba",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pillow-heif",
    "pydantic",
    "safetensors",
    "threadpoolctl",
)
_TRAINING_PACKAGES = {"cli", "cluster", "pipelines", "report", "serve", "stages"}


def build_mlflow_files(manifest: Manifest) -> dict[str, bytes]:
    """All but the bundle itself, by relative path, with MLmodel last."""
    python = platform.python_version()
    requirements = [MLFLOW_REQUIREMENT, *(f"{name}=={metadata.version(name)}" for name in PREDICTION_LIBRARIES)]
    documents = {
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]},
        "conda.yaml": {
            "name": "mmr-dist",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
        },
        "MLmodel": {
            "flavors": {
                "python_function": {
                    "loader_module": "mmr_dist.bundle.mlflow_model",
                    "code": "code",
                    "data": BUNDLE_DIRECTORY,
                    "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
                    "python_version": python,
                }
            },
            "utc_time_created": manifest.created.strftime("%Y-%m-%d %H:%M:%S.%f"),
            "signature": {section: json.dumps(schema) for section, schema in _build_signature(manifest.kind).items()},
            "metadata": {"bundle": manifest.reference, "kind": manifest.kind},
        },
    }
    return {
        **_read_source_files(),
        "requirements.txt": "".join(f"{line}\n" for line in requirements).encode(),
        **{name: yaml.safe_dump(document, sort_keys=False).encode() for name, document in documents.items()},
    }


def _read_source_files() -> dict[str, bytes]:
    package = Path(__file__).parents[1]
    paths = sorted(path.relative_to(package) for path in package.rglob("*.py"))
    return {
        f"code/mmr_dist/{path.as_posix()}": (package / path).read_bytes()
        for path in paths
        if path.parts[0] not in _TRAINING_PACKAGES
    }


def _build_signature(kind: str) -> dict[str, list[dict[str, Any]]]:
    ranked = {
        "type": "object",
        "properties": {"label": _build_column_spec("string"), "score": _build_column_spec("double")},
    }
    object_properties = {
        "box": _build_column_spec("array", items={"type": "double"}),
        "score": _build_column_spec("double"),
        "label": _build_column_spec("string", required=False),
    }
    inputs = {"image": _build_column_spec("binary")}
    outputs = {
        "bundle": _build_column_spec("string"),
        "objects": _build_column_spec(
            "array", required=False, items={"type": "object", "properties": object_properties}
        ),
        "error": _build_column_spec("string", required=False),
    }
    if not get_kind(kind).is_detection:
        object_properties["ranking"] = _build_column_spec("array", items=ranked)
    if get_kind(kind).verifies:
        object_properties["make"] = _build_column_spec("string", required=False)
        inputs |= {name: _build_column_spec("string", required=False) for name in ("plate", "expect")}
        outputs |= {name: _build_column_spec("string", required=False) for name in ("verdict", "reason")}
    # MLflow's parameters must have defaults: -1 selects the bundle's own setting.
    params = [{"name": "min_score", "type": "double", "default": -1.0, "shape": None}]
    if get_kind(kind).localizes:
        params.append({"name": "min_size", "type": "long", "default": -1, "shape": None})
    return {
        "inputs": [{"name": name, **column} for name, column in inputs.items()],
        "outputs": [{"name": name, **column} for name, column in outputs.items()],
        "params": params,
    }


def _build_column_spec(type_name: str, required: bool = True, **extra_fields: Any) -> dict[str, Any]:
    return {"type": type_name, **extra_fields, "required": required}
