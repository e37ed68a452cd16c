import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.serve.helpers import encode_png


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Registry().publish("gate", Brightness(["Škoda\x1b[2J", "light"]))
    for name, level in {"in/a.png": 0, "in/a.jpg": 255, "in/deep/a.png": 250, "other/a.png": 10}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(encode_png(level))


def run_predict(*arguments):
    return CliRunner().invoke(app, ["predict", "gate", "--workers", "1", *arguments], catch_exceptions=False)


def parse_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_json_has_one_line_per_image_with_its_path():
    result = run_predict("./other/a.png", "in", "--json")

    assert result.exit_code == 0
    assert [line["image"] for line in parse_lines(result)] == ["./other/a.png", "in/a.jpg", "in/a.png", "in/deep/a.png"]
    ranking = [{"label": "light", "score": 1.0}, {"label": "Škoda\x1b[2J", "score": 0.0}]
    expected = {"box": [0, 0, 8, 6], "score": 1.0, "label": "light", "ranking": ranking}
    assert parse_lines(result)[1] == {"image": "in/a.jpg", "bundle": "gate:1", "objects": [expected]}


def test_unreadable_paths_are_reported_without_stopping_the_batch():
    Path("broken.jpg").write_text("no image")
    Path("empty").mkdir()
    result = run_predict("broken.jpg", "missing.jpg", "empty", "other", "--json")

    assert result.exit_code == 2
    assert ["error" in line for line in parse_lines(result)] == [True, True, True, False]


def test_text_output_has_the_label_and_escapes_control_characters():
    Path(os.fsdecode(b"other/\xff.png")).write_bytes(encode_png(128))
    assert run_predict("other", "--min-score", "0.9").stdout.splitlines() == [
        "other/a.png: Škoda\\x1b[2J 0.96",
        "other/\\udcff.png: unknown 0.50 (nearest light)",
    ]


@pytest.mark.parametrize("option", [("--plate", "1,2,3,4"), ("--plate", "1,2"), ("--min-score", "50"), ("--draw", "")])
def test_invalid_option_raises_once_for_the_whole_batch(option):
    with pytest.raises(InputError):
        run_predict("in", *option)


def test_annotated_images_mirror_directories_and_replace_only_earlier_output():
    for _ in range(2):
        output_paths = [line["drawing"] for line in parse_lines(run_predict("in", "other", "--draw", "out", "--json"))]
        assert output_paths == ["out/a.jpg", "out/a-2.jpg", "out/deep/a.jpg", "out/a-3.jpg"]
    assert len(list(Path("out").rglob("*.jpg"))) == 4


@pytest.mark.parametrize("source", ["in", "other"])
def test_draw_never_overwrites_inputs_or_unrelated_files(source):
    before = {path: path.read_bytes() for path in Path("in").rglob("*.*")}
    assert run_predict(source, "--draw", "in").exit_code == 0
    assert {path: path.read_bytes() for path in before} == before


def test_earlier_output_is_skipped_in_scans_and_preserved_as_explicit_input():
    for _ in range(2):
        assert len(parse_lines(run_predict("in", "--draw", "in/drawn", "--json"))) == 3
    assert parse_lines(run_predict("in/drawn/deep/a.jpg", "--draw", "in/drawn/deep", "--json"))[0]["drawing"].endswith(
        "a-2.jpg"
    )


def test_write_failure_does_not_stop_other_images():
    Path("out").mkdir()
    Path("out/deep").touch()
    result = run_predict("in", "other", "--draw", "out", "--json")

    assert result.exit_code == 2
    assert ["error" in line for line in parse_lines(result) if line["objects"]] == [False, False, True, False]
