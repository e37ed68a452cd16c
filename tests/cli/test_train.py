import os
import subprocess
import sys

import pytest

from tests.helpers import build_train_arguments, run_mmr, write_data
from tests.s3_server import find_free_port


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data("logo", tmp_path_factory.mktemp("data"))


def test_help_imports_no_large_library():
    code = "import sys, mmr_dist.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pydantic", "prefect", "dask", "cv2", "rich"} & set(loaded)


@pytest.mark.slow
def test_piped_training_prints_plain_progress_and_a_summary(data, tmp_path, prefect_api, scheduler):
    arguments = [argument for argument in build_train_arguments("logo", data, tmp_path) if argument != "--json"]
    completed = run_mmr(*arguments, "--scheduler", scheduler)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.startswith("Published model:1, a logo model trained on 18 images.\nHeld-out: ")
    assert f"Bundle: {tmp_path}/bundles/model/1\n" in completed.stdout
    assert all(": done in " in line or " of " in line for line in completed.stderr.splitlines()), completed.stderr
    assert "\x1b" not in completed.stdout + completed.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["logo", "nowhere", "--name", "x"], "There is no file or directory"),
        (["logo", "DATA"], "--name NAME"),
        (["logo", "DATA", "--name", "x", "--set", "member=3"], "Did you mean 'members'?"),
        (["logo", "DATA", "--name", "x", "--set", "members"], "KEY=VALUE"),
        (["logo", "DATA", "--name", "x", "--test", "nowhere"], "nowhere"),
        (["--config", "nowhere.toml"], "Cannot read the job file"),
    ],
)
def test_invalid_input_prints_one_error_before_services_start(arguments, words, data, tmp_path):
    completed = run_mmr("train", *(data if argument == "DATA" else argument for argument in arguments), cwd=tmp_path)
    assert (completed.returncode, completed.stdout, len(completed.stderr.splitlines())) == (2, "", 1)
    assert words in completed.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_unreachable_prefect_server_is_reported(data, tmp_path):
    environment = os.environ | {"PREFECT_API_URL": f"http://me:hunter2@127.0.0.1:{find_free_port()}/api"}
    completed = run_mmr(*build_train_arguments("logo", data, tmp_path), env=environment)
    assert completed.returncode == 1
    assert completed.stderr.splitlines()[-1].startswith("Error: The Prefect server at http://")
    assert "hunter2" not in completed.stderr
