import re
import shlex

import pytest
from typer.testing import CliRunner

from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from tests.helpers import run_mmr


def test_existing_user_directory_is_not_modified(tmp_path):
    (tmp_path / "result.jpg").write_text("mine")

    with pytest.raises(InputError, match="--out"):
        CliRunner().invoke(app, ["demo", "--out", str(tmp_path)], catch_exceptions=False)

    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result.jpg", "mine")]


@pytest.mark.slow
def test_the_demo_runs_twice_and_its_suggestions_work(prefect_api, tmp_path):
    first = run_mmr("demo", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    for expected in ("no evidence about real cars", ": match.", ": mismatch."):
        assert expected in first.stdout
    assert re.search(r"corvane \d\.\d\d, unknown model", first.stdout)
    image_path = tmp_path / "mmr-demo/result.jpg"
    original_bytes = image_path.read_bytes()
    image_path.write_text("mine")

    second = run_mmr("demo", cwd=tmp_path)

    assert second.returncode == 0 and "demo-vehicle:1" in second.stdout
    assert (image_path.read_text(), image_path.with_name("result-2.jpg").read_bytes()) == ("mine", original_bytes)
    suggested = [shlex.split(line)[1:] for line in second.stdout.partition("Try next:\n")[2].splitlines()]
    assert [run_mmr(*arguments, cwd=tmp_path).returncode for arguments in suggested[:3]] == [0, 0, 0]
