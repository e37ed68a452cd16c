import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from tests.data.writers import get_boxes, get_labels, write_image, write_images, write_text


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("left,top,w,h", "12,20,30,40"),
        ("x1,y1,x2,y2", "12,20,42,60"),
        ("x0,y0,x1,y1", "12,20,42,60"),
        ("X Min,Y Min,X Max,Y Max,width,height", "12,20,42,60,30,40"),
        ("x_center,y_center,width,height", "27,40,30,40"),
        ("bbox", '"[12, 20, 30, 40]"'),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "12,22,40,20,42,58,14,60"),
        ("x0,y0,x1,y1,x2,y2,x3,y3", "12,22,40,20,42,58,14,60"),
        ("box", '"[[12, 22], [40, 20], [42, 58], [14, 60]]"'),
        ("x,y,w,h,rotation", "7,25,40,30,90"),
        ("x,y,width,height", "0.1,0.25,0.25,0.5"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height", "24,40,60,80,240,160"),
    ],
)
def test_box_column_conventions(tmp_path, header, cells):
    write_image(tmp_path / "a.jpg")
    dataset = read_dataset(write_text(tmp_path / "b.csv", f"{header},file\n{cells},a.jpg\n"))
    assert get_boxes(dataset) == {"a.jpg": [(12, 20, 30, 40, "object")]}


def test_directory_of_daily_tables(tmp_path):
    write_images(tmp_path, "mon/1.jpg", "tue/1.jpg")
    write_text(tmp_path / "mon/log.csv", "Foto;Typ;Plate;Camera\n1.jpg;Polo;AB1;north\n")
    write_text(tmp_path / "tue/log.csv", "Plate,Typ,Foto\nAB2,Golf,1.jpg\n")
    monday, tuesday = read_dataset(tmp_path, columns={"image": "Foto", "label": "Typ", "group": "plate"}).samples
    assert (monday.label, monday.group, monday.columns["Camera"]) == ("Polo", "AB1", "north")
    assert (tuesday.name, tuesday.label) == ("tue/1.jpg", "Golf")


def test_make_and_model_columns_make_one_label(tmp_path):
    write_images(tmp_path, "1.jpg", "2.jpg")
    dataset = read_dataset(write_text(tmp_path / "l.csv", "image,Make,Model\n1.jpg,Mazda,3\n2.jpg,DS,N/A\n"))
    assert [(sample.label, sample.make) for sample in dataset.samples] == [("Mazda_3", "Mazda")]
    assert dataset.skipped[0].reason == "has no label in l.csv, line 3"


def test_invalid_boxes_do_not_affect_other_images(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg")
    rows = "a.jpg,1,1,2,2,car,p\na.jpg,1,1,2,2,car,p\na.jpg,3,3,2,2,,q\na.jpg,5,5,0,0,car,\nb.jpg,4,4,-2,2,car,\n"
    dataset = read_dataset(write_text(tmp_path / "b.csv", "image,x,y,w,h,label,group\n" + rows))
    (sample,) = dataset.samples
    assert ([box.ignore for box in sample.boxes], sample.groups) == ([False, True], ("p", "q"))
    assert "impossible box" in dataset.skipped[0].reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,x,y,breite,label\na.jpg,1,2,3,car\n", "a box needs"),
        ("image,x,y,w,h\na.jpg,1,2,3\n", "line 2: h is ''"),
        ("image,Typ\na.jpg,car\n", "It has: image, Typ.*--column label=NAME"),
        ("a.jpg,1,2,3,4,car\n", "Add a header row"),
        ("image,label,roi\na.jpg,car,1 2 3 4\n", "--column box=roi"),
        ("image,label,ax,ay,bx,by\na.jpg,car,1,2,3,4\n", "coordinates in ax, bx"),
        ("image,label,split\na.jpg,car,2\n", "Write train, val or test"),
    ],
)
def test_unreadable_table_error_names_the_cause(tmp_path, content, message):
    write_text(write_images(tmp_path, "a.jpg") / "b.csv", content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_one_hot_columns_are_labels(write_tree):
    root = write_tree("a.jpg b.jpg", {"_classes.csv": "filename, arvo, belka\na.jpg, 1, 0\nb.jpg, 0, 1"})
    assert get_labels(read_dataset(root)) == {"a.jpg": "arvo", "b.jpg": "belka"}


def test_images_in_a_sibling_directory(write_tree):
    root = write_tree("images/a.jpg", {"data/labels.csv": "filename,label\na.jpg,vw"})
    assert [sample.uri for sample in read_dataset(root / "data/labels.csv").samples] == [str(root / "images/a.jpg")]


@pytest.mark.parametrize("row", ["b.jpg,1,2,three,4,car", "b.jpg,1,2,3,4,car,extra", "b.jpg,,,,,car"])
def test_invalid_row_skips_only_its_image(write_tree, row):
    dataset = read_dataset(write_tree("a.jpg b.jpg", {"l.csv": f"image,x,y,w,h,label\na.jpg,1,2,3,4,car\n{row}"}))
    assert get_labels(dataset) == {"a.jpg": "car"}
    assert dataset.skipped[0].name == "b.jpg" and "line 3" in dataset.skipped[0].reason
