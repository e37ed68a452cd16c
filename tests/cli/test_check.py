import json
import os
import shutil

import pytest
from PIL import Image

from mmr_dist.cli.check import check
from mmr_dist.core.errors import InputError
from mmr_dist.data.demo.datasets import write_logos
from tests.data.writers import write_box_images, write_csv
from tests.helpers import run_mmr


@pytest.fixture
def messy(tmp_path):
    train = write_logos(tmp_path / "train", 2, 6)
    test = write_logos(tmp_path / "test", 3, 2, seed=1)
    shutil.copy(train / "aldora/0-00000.jpg", train / "aldora/twin.jpg")
    shutil.copy(train / "aldora/0-00001.jpg", train / "brevik/misfiled.jpg")
    Image.open(train / "aldora/0-00002.jpg").resize((90, 90)).save(train / "aldora/larger.png")
    Image.open(train / "brevik/0-00003.jpg").save(test / "brevik/leak.webp")
    (train / "brevik/cut.jpg").write_bytes((train / "brevik/0-00000.jpg").read_bytes()[:900])
    return tmp_path


def test_json_report_contains_every_finding(messy, capsys):
    check(str(messy), as_json=True)
    result = json.loads(capsys.readouterr().out)
    training = result["training"]
    assert {name: label["images"] for name, label in training["labels"].items()} == {"aldora": 8, "brevik": 7}
    assert training["skipped"] == [{"name": "train/brevik/cut.jpg", "reason": "is truncated"}]
    assert ["train/aldora/0-00000.jpg", "train/aldora/twin.jpg"] in training["duplicates"]
    assert training["near_duplicates"] == [["train/aldora/0-00002.jpg", "train/aldora/larger.png"]]
    assert training["under_two_labels"] == [["train/aldora/0-00001.jpg (aldora)", "train/brevik/misfiled.jpg (brevik)"]]
    assert result["overlap"] == [
        {"test": "test/brevik/leak.webp", "training": "train/brevik/0-00003.jpg", "reason": "near-copy"}
    ]
    assert result["labels_only_in_test"] == ["corvane"]


def test_the_text_names_the_files(messy, capsys):
    check(str(messy / "train"), test=str(messy / "test"))
    output = capsys.readouterr().out
    assert all(name in output for name in ("cut.jpg", "twin.jpg", "larger.png", "misfiled.jpg", "leak.webp"))


def test_box_sizes(tmp_path, capsys):
    check(str(write_csv(write_box_images(tmp_path))))
    output = " ".join(capsys.readouterr().out.split())
    assert "car 2 1 2 30 x 40 119 x 17 119 x 17" in output and "Images with no box: 1" in output


def test_too_many_skipped_images_are_listed_before_failure(tmp_path, capsys):
    (tmp_path / "audi").mkdir()
    (tmp_path / "audi/empty.jpg").touch()
    with pytest.raises(InputError, match="1 of the 1 images"):
        check(str(tmp_path))
    assert "audi/empty.jpg is an empty file" in capsys.readouterr().out


def test_a_label_that_the_terminal_cannot_show_is_escaped(tmp_path):
    min(write_logos(tmp_path, 2, 2).iterdir()).rename(tmp_path / "Škoda")

    process = run_mmr("check", tmp_path, env=os.environ | {"PYTHONIOENCODING": "latin-1"})

    assert process.returncode == 0 and r"\u0160koda" in process.stdout


@pytest.mark.slow
def test_newline_in_a_file_name_stays_on_one_line(tmp_path):
    (tmp_path / "audi").mkdir()
    (tmp_path / "audi/a\nForged line.jpg").touch()

    process = run_mmr("check", tmp_path)

    for output in (process.stdout, process.stderr):
        assert r"audi/a\nForged line.jpg is an empty file" in output
    assert process.stderr.count(r"\n") == 1
