import json

import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset, read_test_split
from tests.data.writers import BOXES, format_coco, get_boxes, get_names, run_with_memory_limit

BOX = [(20, 30, 60, 20, "car")]


@pytest.mark.parametrize(
    ("content", "message"),
    [(format_coco(BOXES)[:-9], "not valid JSON"), (format_coco(BOXES, image_id=9), "image id 9")],
    ids=["truncated", "image"],
)
def test_invalid_file_is_rejected(write_tree, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_tree("a.jpg", {"coco.json": content}))


@pytest.mark.parametrize(
    "fields",
    [{"bbox": []}, {"bbox": [1, 2, 3, 4, 45]}, {"bbox": [1, 2, None, 4]}, {"category_id": 9}, {"iscrowd": "?"}],
)
def test_invalid_annotation_skips_only_its_image(write_tree, fields):
    content = json.loads(format_coco({"a.jpg": BOX, "b.jpg": BOX}))
    content["annotations"][1] |= fields
    dataset = read_dataset(write_tree("a.jpg b.jpg", {"c.json": json.dumps(content)}))
    assert (get_boxes(dataset), [item.name for item in dataset.skipped]) == ({"a.jpg": BOX}, ["b.jpg"])


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"bbox": [40, 10, 20, 60], "attributes": {"rotation": 90.0, "occluded": False}}, "car"),
        ({"bbox": [], "segmentation": [[20, 30, 80, 35, 50, 50]]}, "car"),
        ({"attributes": {"make": "arvo", "model": "lynx"}}, "arvo_lynx"),
        ({"category_id": None}, "object"),
    ],
)
def test_annotation_fields(write_tree, fields, label):
    root = write_tree("a.jpg", {"c.json": format_coco({"a.jpg": BOX}, **fields)})
    assert get_boxes(read_dataset(root)) == {"a.jpg": [(20, 30, 60, 20, label)]}


def test_category_is_no_label_beside_model_attributes(write_tree):
    content = json.loads(format_coco({"a.jpg": BOX, "b.jpg": BOX}))
    content["annotations"][0]["attributes"] = {"make": "arvo", "model": "lynx", "colour": "red"}
    dataset = read_dataset(write_tree("a.jpg b.jpg", {"c.json": json.dumps(content)}))
    assert [(sample.boxes[0].make, sample.boxes[0].ignore) for sample in dataset.samples] == [
        ("arvo", False),
        (None, True),
    ]
    assert "not used: colour" in " ".join(dataset.notes)


def test_dontcare_category_is_an_ignore_region(write_tree):
    root = write_tree("a.jpg", {"c.json": format_coco({"a.jpg": BOX}).replace('"car"', '"DontCare"')})
    assert read_dataset(root).samples[0].boxes[0].ignore


def test_masks_beside_annotations_are_not_images(write_tree):
    text_files = {"annotations/instances_train.json": format_coco({"a.jpg": BOX})}
    root = write_tree("annotations/panoptic_train/a.png images/train/a.jpg", text_files)
    assert get_names(read_dataset(root)) == ["images/train/a.jpg"]


@pytest.mark.parametrize("extra", [{}, {"annotations": []}])
def test_image_info_is_not_a_labelled_test_split(write_tree, extra):
    text_files = {
        "annotations/instances_train2017.json": format_coco({"a.jpg": BOX}),
        "annotations/image_info_test2017.json": json.dumps({"images": [{"id": 1, "file_name": "b.jpg"}], **extra}),
    }
    training = read_dataset(write_tree("train2017/a.jpg test2017/b.jpg", text_files))
    assert (get_boxes(training), read_test_split(training)) == ({"a.jpg": BOX}, None)


def test_huge_id_is_rejected_within_memory_limit(write_tree):
    content = format_coco({"a.jpg": BOX}).replace('"id": 0', f'"id": {"9" * 5000}')
    assert "InputError" in run_with_memory_limit(write_tree("a.jpg", {"c.json": content}))
