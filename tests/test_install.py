"""A plain install, in a clean environment outside the checkout, runs the demo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def build_wheel(directory):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_after_a_plain_install(source, tmp_path):
    package = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    wheels_only = ["--only-binary", ":all:"] if source == "wheel" else []
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PREFECT_API_URL")}
    environment["PREFECT_HOME"] = str(tmp_path / "prefect")
    options = {"cwd": tmp_path, "env": environment, "check": True}
    subprocess.run([sys.executable, "-m", "venv", "env"], **options)
    subprocess.run(["env/bin/pip", "install", "--quiet", *wheels_only, package], **options)
    demo = subprocess.run(["env/bin/mmr", "demo"], **options, stdout=subprocess.PIPE, text=True)
    assert "no evidence" in demo.stdout
    assert len(list(tmp_path.glob("mmr-home/bundles/*/1/manifest.json"))) == 4
