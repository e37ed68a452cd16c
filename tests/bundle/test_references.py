import pickle
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MMR_HOME", raising=False)
    registry = Registry()
    for _ in range(3):
        registry.publish("gate", Brightness())
    return registry


def test_bare_name_resolves_to_production_else_latest(registry):
    assert mmr_dist.load("gate").reference == "gate:3"
    registry.promote("gate", 2)
    assert mmr_dist.load("gate").reference == "gate:2"


@pytest.mark.parametrize(
    ("bundle", "version"),
    [("gate:1", 1), ("gate@production", 2), ("gate@latest", 3), ("mmr-home/bundles/gate/1/", 1), ("copy", 1)],
)
def test_every_reference_form_resolves(registry, bundle, version):
    registry.promote("gate", 2)
    shutil.copytree(registry.get_uri("gate", 1), "copy")
    assert mmr_dist.load(bundle).reference == f"gate:{version}"


def test_home_argument_overrides_environment(registry, monkeypatch):
    Registry("other").publish("gate", Brightness())
    monkeypatch.setenv("MMR_HOME", "other")
    assert mmr_dist.load("gate").reference == "gate:1"
    assert mmr_dist.load("gate", home=Path("mmr-home")).reference == "gate:3"


def test_local_directory_conflicts_with_name_only_if_bundle(registry):
    Path("gate").mkdir()
    assert mmr_dist.load("gate").reference == "gate:3"
    shutil.copytree(registry.get_uri("gate", 1), "gate", dirs_exist_ok=True)
    with pytest.raises(InputError, match="is both"):
        mmr_dist.load("gate")
    assert mmr_dist.load(Path("gate")).reference == "gate:1"


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        ("gat", "Did you mean 'gate'"),
        ("gate:9", "newest are 1, 2, 3"),
        ("gate@production", "has no alias"),
        ("gate:x", "does not name a bundle"),
        ("", "does not name a bundle"),
        ("gone.zip", "no bundle at gone.zip"),
        ("mmr-home/bundles/gate", "no manifest.json"),
        ("https://example.com/gate.zip", "not supported"),
    ],
)
def test_invalid_reference_raises_actionable_error(registry, bundle, message):
    with pytest.raises(InputError, match=message):
        mmr_dist.load(bundle)


def test_path_bytes_and_array_inputs_match_after_pickling(registry):
    grey = np.full((4, 6), 200, np.uint8)
    Image.fromarray(grey).save("a.png")
    bundle = pickle.loads(pickle.dumps(mmr_dist.load("gate")))

    images = ("a.png", Path("a.png"), Path("a.png").read_bytes(), grey, np.dstack([grey] * 3)[:, ::-1])
    (predictions,) = {tuple(bundle.predict(image)) for image in images}

    assert (predictions[0].label, predictions[0].box) == ("light", (0, 0, 6, 4))


@pytest.mark.parametrize(
    "arguments",
    [
        {"image": np.zeros((4, 4, 3), np.float32)},
        {"image": np.zeros((4, 4, 4), np.uint8)},
        {"image": np.zeros((0, 4, 3), np.uint8)},
        {"image": None},
        {"min_score": float("nan")},
        {"min_size": 0},
        {"plate": (1, 2, 3)},
        {"plate": "1,2,nan,4"},
        {"plate": (1, 2, 0, 4)},
    ],
)
def test_invalid_arguments_are_rejected_before_prediction(registry, monkeypatch, arguments):
    monkeypatch.setattr(Brightness, "predict", None)
    with pytest.raises(InputError):
        mmr_dist.load("gate").predict(**{"image": np.zeros((4, 4, 3), np.uint8), **arguments})


def test_package_import_loads_no_library():
    code = "import sys, mmr_dist; sys.exit(bool({'numpy', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert mmr_dist.__version__ == metadata.version("mmr-dist")
