import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from tests.data.writers import get_boxes, get_labels, get_names

CORNERS = 'xtl="20" ytl="30" xbr="80" ybr="50"'
BOX = f'<box label="car" {CORNERS}/>'


def format_cvat(content):
    return {"annotations.xml": f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><meta/>{content}</annotations>'}


@pytest.mark.parametrize(
    ("shape", "label"),
    [
        (BOX, "car"),
        ('<box label="car" xtl="40" ytl="10" xbr="60" ybr="70" rotation="90.00"/>', "car"),
        ('<polygon label="car" points="20,30;80,35;50,50"/><points label="lamp" points="1,1"/>', "car"),
        ('<ellipse label="car" cx="50" cy="40" rx="30" ry="10"/>', "car"),
        ('<mask label="car" rle="1" left="20" top="30" width="60" height="20"/>', "car"),
        (
            f'<box label="car" {CORNERS}><attribute name="Make">vw</attribute>'
            '<attribute name="Model">up</attribute></box>',
            "vw_up",
        ),
    ],
)
def test_shapes_become_boxes(write_tree, shape, label):
    images = f'<image name="a.jpg" width="120" height="80">{shape}</image><image name="b.jpg"/>'
    dataset = read_dataset(write_tree("images/a.jpg images/b.jpg", format_cvat(images)))
    assert get_boxes(dataset) == {"a.jpg": [(20, 30, 60, 20, label)], "b.jpg": []}


def test_project_subsets_are_splits(write_tree):
    images = "".join(f'<image name="a.jpg" subset="{subset}">{BOX}</image>' for subset in ("Train", "Test"))
    root = write_tree("images/Train/a.jpg images/Test/a.jpg", format_cvat(images))
    assert get_names(read_dataset(root)) == ["images/Train/a.jpg"]
    assert get_names(read_dataset(root, split="test")) == ["images/Test/a.jpg"]


def test_video_tracks_give_boxes_and_groups(write_tree):
    shapes = "".join(f'<box frame="{frame}" outside="{int(frame == 2)}" {CORNERS}/>' for frame in range(3))
    frames = " ".join(f"images/frame_{frame:06}.PNG" for frame in range(3))
    first, second = read_dataset(write_tree(frames, format_cvat(f'<track id="0" label="car">{shapes}</track>'))).samples
    assert first.boxes == second.boxes and first.group == second.group is not None


def test_tags_are_class_labels(write_tree):
    root = write_tree("a.jpg", format_cvat('<image name="a.jpg"><tag label="vw"/></image>'))
    assert get_labels(read_dataset(root)) == {"a.jpg": "vw"}


def test_export_without_regions_is_rejected(write_tree):
    with pytest.raises(InputError, match="only CVAT polyline"):
        read_dataset(write_tree("a.jpg", format_cvat('<image name="a.jpg"><polyline points="1,1;2,2"/></image>')))
