import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from tests.data.writers import get_boxes, write_box_images, write_image, write_text

LINE, BOX = "0 .5 .5 .5 .5", (30, 20, 60, 40, "car")


def test_polygons_and_empty_missing_or_orphaned_label_files(tmp_path):
    split_directory = write_box_images(tmp_path / "train")
    write_text(tmp_path / "data.yaml", "names:\n  0: car\n  1: no\n")
    write_text(split_directory / "labels/a.txt", "\ufeff0 0.5 0.5 0.5 0.5\r\n\r\n1 0.1 0.1 0.3 0.2 0.2 0.6\r\n")
    write_text(split_directory / "labels/empty.txt", "")
    write_text(split_directory / "labels/gone.txt", "0 0.5 0.5 0.5 0.5")
    expected = {"a.jpg": [(12, 8, 24, 40, "no"), (30, 20, 60, 40, "car")], "b c.jpg": [], "empty.jpg": []}
    for location in (tmp_path, split_directory, split_directory / "images"):
        assert get_boxes(read_dataset(location)) == expected
    dataset = read_dataset(split_directory)
    assert [item.name for item in dataset.skipped] == ["labels/gone.txt"]
    assert "1 of 3" in dataset.notes[0]


def test_fractions_refer_to_the_upright_image(tmp_path):
    write_image(tmp_path / "a.jpg", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0")
    write_text(tmp_path / "a.TXT", "0 0.5 0.5 1 1")
    write_text(tmp_path / "classes.txt", "car\n")
    assert get_boxes(read_dataset(tmp_path)) == {"a.jpg": [(0, 0, 80, 120, "car")]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 60 40 30 20", "fractions"),
        ("3 .5 .5 .1 .1", "class 3"),
        ("0 .5 .5", "line 2"),
        ("0 .5 .5 .1 .1 -0.7", "neither"),
    ],
)
def test_invalid_line_skips_only_its_image(write_tree, line, message):
    dataset = read_dataset(write_tree("a.jpg b.jpg", {"a.txt": f"{LINE}\n{line}", "b.txt": LINE, "classes.txt": "car"}))
    assert get_boxes(dataset) == {"b.jpg": [BOX]}
    assert message in dataset.skipped[0].reason


@pytest.mark.parametrize(
    ("line", "note"),
    [
        (f"{LINE} 0.91", "confidence"),
        (f"{LINE} 7", "track id"),
        (f"{LINE} 0.91 1", "track id"),
        (f"{LINE} .25 .25 .75 .25 .75 .75 .25 .75", "keypoints"),
        (f"{LINE} .3 .3 2 .6 .6 1", "keypoints"),
        ("0 .25 .25 .75 .25 .75 .75 .25 .75 0.8", "confidence"),
        ("0 .5 .25 .75 .5 .5 .75 .25 .5", ""),
        ("0 .5 .75 .75 .6 .75 .4 .5 .25 .25 .4 .25 .6", ""),
    ],
)
def test_extra_values_are_recognized(write_tree, line, note):
    dataset = read_dataset(write_tree("a.jpg", {"a.txt": line, "classes.txt": "car"}))
    assert get_boxes(dataset) == {"a.jpg": [BOX]}
    assert note in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "name", ["labels/caf%C3%A9.txt", "labels/1a2b3c4d-café.txt", "labels/CAFÉ.txt", "txt/café.txt"]
)
def test_label_file_names_and_locations(write_tree, name):
    assert get_boxes(read_dataset(write_tree("images/café.jpg", {name: LINE, "classes.txt": "car"}))) == {
        "café.jpg": [BOX]
    }


def test_misnamed_label_files_do_not_create_negatives(write_tree):
    with pytest.raises(InputError, match=r"frame_000000\.txt match no image"):
        read_dataset(write_tree("0.jpg", {"0.txt": "", "frame_000000.txt": LINE}))


def test_misplaced_label_file_does_not_create_a_negative(write_tree):
    dataset = read_dataset(write_tree("images/a.jpg images/b.jpg", {"labels/a.txt": LINE, "labels/new/b.txt": LINE}))
    assert [item.name for item in dataset.skipped] == ["images/b.jpg"]
