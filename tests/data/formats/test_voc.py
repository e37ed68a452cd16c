import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from tests.data.writers import format_voc, get_boxes, get_names, write_image, write_text

BOX = [(20, 30, 60, 20, "car")]


def test_decimals_a_size_of_zero_and_a_stale_file_name(tmp_path):
    write_image(tmp_path / "JPEGImages/a.jpg")
    write_image(tmp_path / "JPEGImages/old.jpg")
    write_text(tmp_path / "Annotations/a.xml", "\ufeff" + format_voc("old.jpg", [(1.5, 2.25, 30, 40, "car")], (0, 0)))
    dataset = read_dataset(tmp_path)
    assert get_boxes(dataset) == {"a.jpg": [(1.5, 2.25, 30, 40, "car")]}
    assert "old.jpg" in dataset.notes[0]


def test_voc_challenge_coordinates_are_one_based(tmp_path):
    write_image(tmp_path / "a.jpg")
    source = "<source><database>The VOC2007 Database</database></source></annotation>"
    write_text(tmp_path / "a.xml", format_voc("a.jpg", [(1, 1, 119, 79, "car")]).replace("</annotation>", source))
    assert get_boxes(read_dataset(tmp_path)) == {"a.jpg": [(0, 0, 120, 80, "car")]}


@pytest.mark.parametrize(
    "content",
    [
        "<annotation><object>",
        "<annotation><object><name>car</name></object></annotation>",
        '<!DOCTYPE a [<!ENTITY e "car">]><annotation>&e;</annotation>',
    ],
)
def test_invalid_xml_error_names_the_file(tmp_path, content):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "a.xml", content)
    with pytest.raises(InputError, match=r"a\.xml"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "content", [b"", b"<annotation><object>", b"<annotation><path>\xcd\xbc</path>\xff</annotation>"]
)
def test_invalid_file_skips_only_its_image(write_tree, content):
    root = write_tree("a.jpg b.jpg", {"a.xml": format_voc("a.jpg", BOX)})
    (root / "b.xml").write_bytes(content)
    dataset = read_dataset(root)
    assert get_boxes(dataset) == {"a.jpg": BOX}
    assert dataset.skipped[0].name == "b.jpg" and "UTF-8" in dataset.skipped[0].reason


@pytest.mark.parametrize("derived", ["AnnotationsVisualization/a.jpg", "SegmentationClass/a.png", "Annotations/a.png"])
def test_masks_and_visualizations_are_not_the_image(write_tree, derived):
    root = write_tree(f"JPEGImages/a.jpg {derived}", {"Annotations/a.xml": format_voc("a.png", BOX)})
    assert get_names(read_dataset(root)) == ["JPEGImages/a.jpg"]


def test_mask_does_not_replace_a_missing_image(write_tree):
    text_files = {f"Annotations/{stem}.xml": format_voc(f"{stem}.png", BOX) for stem in "ab"}
    assert get_names(read_dataset(write_tree("JPEGImages/a.jpg SegmentationClass/b.png", text_files))) == [
        "JPEGImages/a.jpg"
    ]


def test_image_sets_match_whole_paths(write_tree):
    ids = ["cam1/a", "cam2/a", "cam3/a"]
    text_files = {f"Annotations/{name}.xml": format_voc("a.jpg", BOX) for name in ids}
    text_files |= {"ImageSets/Main/Train.txt": "cam1/a\n", "ImageSets/Main/Test.txt": "cam2/a\n"}
    root = write_tree(" ".join(f"JPEGImages/{name}.jpg" for name in ids), text_files)
    assert get_names(read_dataset(root)) == ["JPEGImages/cam1/a.jpg"]
    assert get_names(read_dataset(root, split="test")) == ["JPEGImages/cam2/a.jpg"]


def test_sibling_test_table_keeps_its_images_out(write_tree):
    text_files = {f"annotations/{stem}.xml": format_voc(f"{stem}.jpg", BOX) for stem in "ab"}
    root = write_tree("images/a.jpg images/b.jpg", {**text_files, "data/test_labels.csv": "filename,class\nb.jpg,car"})
    assert get_names(read_dataset(root / "annotations")) == ["images/a.jpg"]


@pytest.mark.parametrize(
    "shape",
    [
        "<robndbox><cx>50</cx><cy>40</cy><w>20</w><h>60</h><angle>1.570796</angle></robndbox>",
        "<bndbox><xmin>40</xmin><ymin>10</ymin><xmax>60</xmax><ymax>70</ymax></bndbox>"
        "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>",
    ],
)
def test_rotation_is_applied(write_tree, shape):
    root = write_tree("a.jpg", {"a.xml": f"<annotation><object><name>car</name>{shape}</object></annotation>"})
    assert get_boxes(read_dataset(root)) == {"a.jpg": BOX}
