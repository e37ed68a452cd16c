"""The docs' examples run, their links lead somewhere, and the settings page is the settings'."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.demo.datasets import write_backgrounds, write_crops, write_scenes
from mmr_dist.pipelines.job import Job
from tests import settings_page
from tests.helpers import DETECTOR, run_mmr, run_mmr_json, write_data

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These wait for ever or need a cluster, so they are only parsed here. Each has a test of its own.
NOT_RUN = {"serve", "schedule", "demo", "--scheduler"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def find_commands(page):
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\.venv/bin/)?mmr ", line)]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_settings_page_is_up_to_date():
    assert settings_page.PAGE.read_text() == settings_page.render_page(), "run `python -m tests.settings_page`"


@each_page
def test_links_commands_and_jobs_are_valid(page, tmp_path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in find_anchors(linked), f"{target}#{anchor}"
    for arguments in find_commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("mmr", arguments)
    for job in find_code_blocks(page, "toml"):
        (tmp_path / "job.toml").write_text(job)
        Job.build({}, tmp_path / "job.toml")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, prefect_api):
    """The files and bundles that the examples speak of."""
    root = tmp_path_factory.mktemp("workspace")
    write_data("vehicle", root / "photos/train", each=8)
    test = write_data("vehicle", root / "photos/test", seed=1, each=3)
    header, *rows = (test / "boxes.csv").read_text().splitlines()
    (test / "boxes.csv").write_text("\n".join([f"{header},camera", *(f"{row},north" for row in rows)]))
    write_data("logo", root / "badges")
    write_data("make-model", root / "fronts")
    write_crops(root / "crops")
    write_backgrounds(root / "streets", 4)
    shutil.copy(min(write_scenes(root / "frames", 1, 1, seed=2).glob("*/*.jpg")), root / "photo.jpg")
    shutil.copy(root / "photo.jpg", root / "other.jpg")
    plates = (root / "photos/train-plates.csv").read_text()
    (root / "photos/train-plates.csv").unlink()
    (root / "photos/test-plates.csv").unlink()
    (root / "plates.csv").write_text(plates.replace("train/", "photos/train/"))
    (root / "objects.csv").write_text(
        re.sub(r"(?<=\d),[a-z]\w*,\w+$", ",plate,", (root / "plates.csv").read_text(), flags=re.M)
    )
    log = plates.replace("train/", "photos/train/").replace(
        "x,y,width,height", "plate_x,plate_y,plate_width,plate_height"
    )
    header, *rows = log.splitlines()
    for name in ("log.csv", "today.csv"):
        (root / name).write_text("\n".join([f"{header},camera", *(f"{row},north" for row in rows)]))
    (root / "table.csv").write_text(f"registration,label\nVW Polo,{CarModel(0).label}\n")
    (root / "claims.csv").write_text("image,expect\nphoto.jpg,vw_polo\n")
    settings = "".join(f"detector.{name} = {value}\n" for name, value in DETECTOR.items())
    (root / "job.toml").write_text(f'kind = "vehicle"\nname = "gate"\ndata = "photos/train"\n[settings]\n{settings}')
    run_mmr_json("train", "--config", "job.toml", "--json", cwd=root)
    registry = Registry(root / "mmr-home")
    for _ in range(3):
        registry.publish("gate", registry.open("gate", 1).load().model)
    registry.promote("gate", 2)
    registry.publish("logos", registry.open("gate", 1).load().model.logo)
    return root


@pytest.mark.slow
@each_page
def test_examples_run(page, workspace, tmp_path):
    directory = shutil.copytree(workspace, tmp_path / "workspace")
    for arguments in find_commands(page):
        if not NOT_RUN & set(arguments):
            process = run_mmr(*arguments, cwd=directory)
            assert process.returncode in ((0, 3, 4) if arguments[0] == "verify" else (0,)), (arguments, process.stderr)
    for code in find_code_blocks(page, "python"):
        # These need a clean environment or a running server, which their own tests provide.
        if "mlflow" not in code and "tritonclient" not in code:
            subprocess.run([sys.executable, "-c", code], cwd=directory, check=True)
