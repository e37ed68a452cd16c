import base64
import json
import os
import subprocess
import sys
from importlib import metadata

import pytest

from mmr_dist.bundle.export import export_mlflow
from mmr_dist.bundle.mlflow_format import PREDICTION_LIBRARIES
from mmr_dist.bundle.references import resolve_bundle
from tests.bundle.samples import KINDS, assert_same_objects, get_latest_sample, read_expected_objects
from tests.s3_server import find_free_port
from tests.serve.environments import create_virtual_environment, run_server_command

# Loads each export, and checks its output against its signature as MLflow itself reads it.
LOAD_AND_PREDICT = """
import json, pathlib, sys
import mlflow.pyfunc, pandas
from mlflow.models.utils import validate_schema

for model_directory, *photos in json.loads(sys.argv[1]):
    model = mlflow.pyfunc.load_model(model_directory)
    rows = model.predict(pandas.DataFrame({"image": [pathlib.Path(photo).read_bytes() for photo in photos]}))
    validate_schema(pandas.DataFrame(rows), model.metadata.get_output_schema())
    print(json.dumps(rows))
"""


def export_sample(kind, directory):
    export_mlflow(resolve_bundle(get_latest_sample(kind) / "bundle.zip"), str(directory / kind))
    return directory / kind


def test_exported_code_is_complete_and_imports_only_requirements(tmp_path):
    directory = export_sample("logo", tmp_path)
    code = f"""
import pkgutil, sys
for absent in "dask distributed prefect zarr sklearn scipy jinja2 fsspec rich yaml".split():
    sys.modules[absent] = None
import mmr_dist.bundle.mlflow_model, mmr_dist.data.images
from mmr_dist.core.kinds import KINDS, get_model_class
list(map(get_model_class, KINDS))
modules = [module for name, module in sys.modules.items() if "mmr_dist." in name]
assert all(module.__file__.startswith({str(directory)!r}) for module in modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=directory / "code", check=True)
    pinned = (directory / "requirements.txt").read_text().split()[1:]
    assert pinned == [f"{name}=={metadata.version(name)}" for name in PREDICTION_LIBRARIES]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The exports, and how to run commands in an environment made from their requirements alone."""
    directory = tmp_path_factory.mktemp("mlflow")
    exports = {kind: export_sample(kind, directory) for kind in KINDS}
    (requirements,) = {(model / "requirements.txt").read_text() for model in exports.values()}
    tools = create_virtual_environment(directory / "environment", requirements.split())
    variables = {
        "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(directory),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    return exports, {"env": variables, "cwd": directory}


@pytest.mark.slow
def test_stock_mlflow_loads_every_kind(stock):
    exports, inside = stock
    expected = {kind: read_expected_objects(get_latest_sample(kind)) for kind in KINDS}
    jobs = json.dumps([[exports[kind], *expected[kind]] for kind in KINDS], default=str)

    assert subprocess.run(["python", "-c", "import mmr_dist"], capture_output=True, **inside).returncode == 1
    output = subprocess.check_output(["python", "-c", LOAD_AND_PREDICT, jobs], **inside)

    for kind, line in zip(KINDS, output.splitlines(), strict=True):
        for row, objects in zip(json.loads(line), expected[kind].values(), strict=True):
            assert row["bundle"] == f"{kind}:1"
            assert_same_objects(row["objects"], objects)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_stock_mlflow_serves(stock, kind):
    exports, inside = stock
    image_path, objects = next(iter(read_expected_objects(get_latest_sample(kind)).items()))
    good, path = (
        {"image": base64.b64encode(content).decode()} for content in (image_path.read_bytes(), bytes(image_path))
    )
    claims = {"expect": objects[0]["label"]} if kind == "vehicle" else {}
    command = ["mlflow", "models", "serve", "-m", exports[kind], "--env-manager", "local", "--host", "127.0.0.1"]

    with run_server_command(command, find_free_port(), "/ping", **inside) as client:
        rows = client.post("/invocations", json={"dataframe_records": [good | claims, path]}).json()["predictions"]
        strict = client.post("/invocations", json={"dataframe_records": [good], "params": {"min_score": 1.0}})

    assert_same_objects(rows[0]["objects"], objects)
    assert rows[0].get("verdict") == ("match" if claims else None)
    assert "not a readable" in rows[1]["error"]
    assert not any(
        prediction["label"] for prediction in strict.json()["predictions"][0]["objects"] if prediction["score"] < 1
    )
