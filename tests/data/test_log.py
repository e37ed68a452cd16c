import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.log import read_log
from mmr_dist.data.reading import read_dataset
from mmr_dist.data.skipping import require_usable_images
from tests.data.writers import get_boxes


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("plate_x,plate_y,plate_width,plate_height", "30,20,60,20"),
        ("plate_xmin,plate_ymin,plate_xmax,plate_ymax", "30,20,90,40"),
        ("plate_x0,plate_y0,plate_x1,plate_y1", "30,20,90,40"),
        ("Plate X1,Plate Y1,Plate X2,Plate Y2", "30,20,90,40"),
        ("plate_cx,plate_cy,plate_w,plate_h", "0.5,0.375,0.5,0.25"),
        ("plate_x,plate_y,plate_w,plate_h,image_width,image_height", "60,40,120,40,240,160"),
        *[("plate_box", text) for text in ("30 20 60 20", "[30 20 60 20]", '"(30, 20, 60, 20)"', '"30,0;20;60;20"')],
        ("plate_xyxy", "30 20 90 40"),
        ("plate", '"30,20,60,20"'),
    ],
)
def test_training_and_verification_read_the_same_plate(write_tree, header, cells):
    path = write_tree("a.jpg", {"log.csv": f"image,class,make,model,{header}\na.jpg,car,Arvo,Lynx,{cells}"}) / "log.csv"
    (row,) = read_log(path).rows
    dataset = read_dataset(path)
    assert (row.claim, row.plate, row.error) == ("Arvo_Lynx", (30, 20, 60, 20), None)
    assert (get_boxes(dataset), dataset.boxes_are_plates) == ({"a.jpg": [(30, 20, 60, 20, "Arvo_Lynx")]}, True)


def test_every_row_is_kept_in_order_with_its_cells(write_tree):
    lines = [
        "Gate 4",
        "image,camera,plate_box",
        "b.jpg,n,1 2 3 4",
        "",
        "x.jpg,n,",
        "a.jpg,s,1 2 3",
        "a.jpg,s,",
        "a.jpg,s,1,2",
    ]
    log = read_log(write_tree("a.jpg b.jpg", {"log.csv": "\n".join(lines)}) / "log.csv")
    assert (log.header, log.has_claims, log.has_plates) == (("image", "camera", "plate_box"), False, True)
    assert [(row.line, bool(row.error)) for row in log.rows] == [
        (3, False),
        (5, True),
        (6, True),
        (7, False),
        (8, True),
    ]
    assert log.rows[0].cells == ("b.jpg", "n", "1 2 3 4")
    assert "Line 6: plate_box is '1 2 3'" in log.rows[2].error
    assert log.get_column_keys("Camera") == ["n", "n", "s", "s", "s"]
    with pytest.raises(InputError, match="no column 'pass'"):
        log.get_column_keys("pass")


def test_blank_values_are_no_claim(write_tree):
    root = write_tree("a.jpg", {"log.csv": "image,make,model\na.jpg,Arvo,N/A\na.jpg,NULL,NULL"})
    assert [row.claim for row in read_log(root / "log.csv").rows] == ["Arvo", ""]


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("plate", ["AB-12 CD", "NO READ"], ["AB12 CD", None]),
        ("registration", ["AB12CDE", "XY34ZZZ"], ["AB12CDE", "XY34ZZZ"]),
        ("registration", ["VW POLO", "AUDI A4"], [None, None]),
        ("plate", ["yes", "no"], [None, None]),
    ],
)
def test_plate_text_is_the_group(write_tree, column, values, expected):
    root = write_tree("a.jpg b.jpg", {"log.csv": f"image,label,{column}\na.jpg,vw,{values[0]}\nb.jpg,vw,{values[1]}"})
    assert [sample.group for sample in read_dataset(root).samples] == expected


def test_box_columns_and_plate_columns_are_selectable(write_tree):
    path = write_tree("a.jpg", {"log.csv": "image,x,y,w,h,plate_box\na.jpg,5,5,90,60,30 20 60 20"}) / "log.csv"
    assert read_dataset(path).samples[0].boxes[0].rect == (5, 5, 90, 60)
    assert read_dataset(path, prefer_plates=True).samples[0].boxes[0].rect == read_log(path, None, True).rows[0].plate


def test_incomplete_plate_columns_are_rejected(write_tree):
    with pytest.raises(InputError, match="plate_width"):
        read_log(write_tree("a.jpg", {"log.csv": "image,plate_x,plate_y\na.jpg,1,2"}) / "log.csv")


def test_only_unassigned_plate_coordinates_are_rejected(write_tree):
    root = write_tree("a.jpg", {"a.csv": "image,plate_roi\na.jpg,1 2 3 4", "b.csv": "image,roi\na.jpg,1 2 3 4"})
    assert not read_log(root / "b.csv").has_plates
    with pytest.raises(InputError, match="plate_box=plate_roi"):
        read_log(root / "a.csv")


def test_rows_without_a_plate_are_neither_negatives_nor_failures(write_tree):
    rows = "".join(f"{number}.jpg,vw,\n" for number in range(1, 6))
    images = " ".join(f"{number}.jpg" for number in range(6))
    dataset = read_dataset(write_tree(images, {"log.csv": f"image,label,plate_box\n0.jpg,vw,1 2 30 9\n{rows}"}))
    assert (len(dataset.samples), len(dataset.skipped)) == (1, 5)
    require_usable_images(dataset.source, 1, dataset.skipped)
