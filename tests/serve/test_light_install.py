"""The inference-only install."""

import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.bundle.samples import KINDS, assert_same_objects, get_latest_sample, read_expected_objects
from tests.s3_server import find_free_port
from tests.serve.environments import create_virtual_environment, run_server_command

ROOT = Path(__file__).parents[2]
REQUIREMENTS = ROOT / "requirements-inference.txt"

# Runs a command in a mount namespace of its own, where the only writable place is $TMPDIR.
READ_ONLY = """
mount --bind "$TMPDIR" "$TMPDIR" || exit
for place in / "$HOME" "$ENVIRONMENT" "$PWD"; do
    mount -o remount,bind,ro "$(findmnt -n -o TARGET -T "$place")" || exit
done
exec "$@"
"""


def test_requirements_match_inference_dependencies():
    inference, _, _ = (ROOT / "pyproject.toml").read_text().partition("# Training.")
    listed = [line for line in REQUIREMENTS.read_text().splitlines() if not line.startswith("#")]
    assert listed == tomllib.loads(inference + "]")["project"]["dependencies"]


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return create_virtual_environment(tmp_path_factory.mktemp("light"), ["-r", REQUIREMENTS], ["--no-deps", ROOT])


@pytest.fixture(scope="module")
def inside(tools, tmp_path_factory):
    variables = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "ENVIRONMENT": str(tools)}
    directories = {name: str(tmp_path_factory.mktemp(name)) for name in ("HOME", "TMPDIR")}
    return {"env": variables | directories, "cwd": directories["HOME"]}


@pytest.fixture(scope="module")
def mmr(inside):
    """The command, on a read-only root where this machine lets a test make one."""
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, "sh"]
    possible = shutil.which("unshare") and subprocess.run([*confined, "true"], **inside).returncode == 0
    return [*confined, "mmr"] if possible else ["mmr"]


@pytest.mark.slow
def test_train_reports_missing_dependencies(inside):
    for library in ("prefect", "dask", "zarr", "sklearn"):
        assert subprocess.run(["python", "-c", f"import {library}"], capture_output=True, **inside).returncode == 1

    result = subprocess.run(["mmr", "train", "logo", ".", "--name", "a"], capture_output=True, text=True, **inside)

    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "inference-only install lacks" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_predict_matches_expected_objects_and_draws(mmr, inside, kind):
    directory, output_directory = get_latest_sample(kind), Path(inside["env"]["TMPDIR"], kind)
    command = [*mmr, "predict", directory / "bundle.zip", directory, "--json", "--draw", output_directory]
    output = subprocess.check_output(command, **inside)

    for line, objects in zip(output.splitlines(), read_expected_objects(directory).values(), strict=True):
        assert_same_objects(json.loads(line)["objects"], objects)
    assert (output_directory / "0.jpg").exists()


@pytest.mark.slow
def test_verify_and_serve_succeed(mmr, inside):
    bundle = get_latest_sample("vehicle") / "bundle.zip"
    image_path, objects = next(iter(read_expected_objects(bundle.parent).items()))
    label = objects[0]["label"]

    assert subprocess.run([*mmr, "verify", bundle, image_path, "--expect", label], **inside).returncode == 0
    with run_server_command([*mmr, "serve", bundle], find_free_port(), "/ready", **inside) as client:
        assert_same_objects(client.post("/predict", content=image_path.read_bytes()).json()["objects"], objects)
        assert (
            client.post("/verify", params={"expect": label}, content=image_path.read_bytes()).json()["verdict"]
            == "match"
        )
        assert "<canvas" in client.get("/").text


@pytest.mark.slow
def test_read_only_root_caches_kernels_in_temporary_directory(mmr, inside, tools):
    if mmr == ["mmr"]:
        pytest.skip("this machine gives tests no mount namespace")
    subprocess.run(
        [*mmr, "predict", get_latest_sample("detector") / "bundle.zip", get_latest_sample("detector")],
        check=True,
        **inside,
    )

    assert list(Path(inside["env"]["TMPDIR"]).glob("mmr-numba-*/**/*.nbi"))
    assert not list(tools.parent.rglob("*.nbi"))
