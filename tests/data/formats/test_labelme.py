import json

import pytest

from mmr_dist.data.reading import read_dataset
from tests.data.writers import get_boxes


def format_labelme(*shapes):
    return json.dumps({"shapes": shapes, "imagePath": "..\\img\\a.jpg", "imageWidth": 120, "imageHeight": 80})


@pytest.mark.parametrize(
    ("shape_type", "points", "expected"),
    [
        ("rectangle", [[80, 50], [20, 30]], (20, 30, 60, 20)),
        ("polygon", [[20, 30], [80, 35], [50, 50]], (20, 30, 60, 20)),
        ("circle", [[50, 40], [56, 48]], (40, 30, 20, 20)),
    ],
)
def test_shapes_become_boxes(write_tree, shape_type, points, expected):
    shape = {"label": "car", "points": points, "shape_type": shape_type, "flags": {}, "group_id": None}
    dataset = read_dataset(write_tree("img/a.jpg", {"json/a.json": format_labelme(shape)}))
    assert (get_boxes(dataset), dataset.notes) == ({"a.jpg": [(*expected, "car")]}, ())


def test_flags_empty_files_and_invalid_files(write_tree):
    crowd = {"label": "car", "points": [[1, 1], [9, 9]], "flags": {"iscrowd": True}}
    point = {"label": "car", "points": [[1, 1]], "shape_type": "point"}
    text_files = {
        "a.json": format_labelme(crowd),
        "b.json": format_labelme(),
        "c.json": format_labelme(point),
        "d.json": "{",
    }
    dataset = read_dataset(write_tree("a.jpg b.jpg c.jpg d.jpg", text_files))
    assert [[box.ignore for box in sample.boxes] for sample in dataset.samples] == [[True], []]
    assert [item.name for item in dataset.skipped] == ["c.jpg", "d.jpg"]
