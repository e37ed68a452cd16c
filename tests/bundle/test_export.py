import errno
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mmr_dist
from mmr_dist.bundle.export import export_zip
from mmr_dist.bundle.format import ARRAYS, REPORT, TRAINING
from mmr_dist.bundle.references import resolve_bundle
from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)


@pytest.fixture(autouse=True)
def versions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for level in (1, 2):
        Registry().publish("gate", Brightness(levels=(level, 9)), None, lambda _: {REPORT: b"cars", TRAINING: b"marks"})


def run_export(*arguments):
    assert CliRunner().invoke(app, ["export", *arguments], catch_exceptions=False).exit_code == 0


@pytest.mark.parametrize("out", ["gate.zip", "new/folder/gate.zip", "no-suffix"])
def test_zip_loads_without_registry(out):
    run_export("gate:1", "--format", "zip", "--out", out)
    bundle = mmr_dist.load(out, home="nowhere")
    assert (bundle.reference, bundle.model.levels.tolist()) == ("gate:1", [1, 9])


def test_report_is_opt_in_and_training_hashes_are_never_exported():
    run_export("gate", "--out", "plain.zip")
    run_export("gate", "--out", "report.zip", "--with-report")
    run_export("gate", "--out", "model", "--format", "mlflow")

    assert zipfile.ZipFile("plain.zip").namelist() == [ARRAYS, "manifest.json"]
    assert zipfile.ZipFile("report.zip").namelist() == [ARRAYS, REPORT, "manifest.json"]
    assert resolve_bundle("report.zip").read(REPORT) == b"cars"
    assert sorted(path.name for path in Path("model/data/bundle").iterdir()) == [ARRAYS, "manifest.json"]
    assert list(resolve_bundle("model/data/bundle").manifest.files) == [ARRAYS]


def test_existing_file_requires_overwrite():
    for _ in range(2):
        run_export("gate:1", "--out", "gate.zip")
    with pytest.raises(InputError, match="--overwrite"):
        run_export("gate:2", "--out", "gate.zip")
    assert mmr_dist.load("gate.zip").reference == "gate:1"

    run_export("gate:2", "--out", "gate.zip", "--overwrite")
    assert mmr_dist.load("gate.zip").reference == "gate:2"


def test_overwrite_keeps_non_bundle_file():
    Path("notes.zip").write_text("mine")
    with pytest.raises(InputError, match="does not replace it"):
        run_export("gate", "--out", "notes.zip", "--overwrite")
    assert Path("notes.zip").read_text() == "mine"


@pytest.mark.parametrize(
    ("export_format", "message"), [("zip", "is a directory"), ("mlflow", "new or empty directory")]
)
def test_non_empty_directory_is_not_modified(export_format, message):
    with pytest.raises(InputError, match=message):
        run_export("gate", "--format", export_format, "--out", "mmr-home", "--overwrite")
    assert [path.name for path in Path("mmr-home").iterdir()] == ["bundles"]


def test_corrupt_bundle_is_not_exported():
    Path(resolve_bundle("gate").uri, ARRAYS).write_bytes(b"")
    with pytest.raises(InputError, match="checksum"):
        run_export("gate", "--out", "gate.zip")
    assert not Path("gate.zip").exists()


def test_failed_mlflow_export_is_cleaned_up(monkeypatch):
    write = Directory.write

    def write_until_full(directory, name, content):
        if name == "MLmodel":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(directory, name, content)

    monkeypatch.setattr(Directory, "write", write_until_full)
    with pytest.raises(OSError, match="No space"):
        run_export("gate", "--format", "mlflow", "--out", "model")
    assert not Path("model").exists()


def test_zip_round_trips_through_s3(s3):
    export_zip(resolve_bundle("gate"), f"{s3}/gate.zip")
    assert mmr_dist.load(f"{s3}/gate.zip").reference == "gate:2"
