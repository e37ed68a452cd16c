"""Format detection in directories with unrelated files, unsupported labels or missing images."""

import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset, read_test_split
from tests.data.writers import format_voc, get_boxes, get_labels, write_image, write_text

CAR, OTHER = [(10, 10, 50, 30, "car")], [(10, 10, 90, 30, "car")]
YOLO = "0 .5 .5 .5 .5"
EXIF_ROTATE_180 = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x03\0\0\0\0\0\0"


@pytest.mark.parametrize(
    ("images", "text_files"),
    [
        ("mon/1.jpg tue/2.jpg", {"mon/l.csv": "image,label\n1.jpg,car", "tue/l.csv": "image,label\n1.jpg,van"}),
        ("mon/1.jpg tue/2.jpg", {"mon/1.xml": format_voc("1.jpg", CAR), "tue/1.xml": format_voc("1.jpg", OTHER)}),
        ("mon/1.jpg", {"mon/1.xml": format_voc("1.jpg", CAR), "mon/old.xml": format_voc("1.jpg", OTHER)}),
        ("mon/1.jpg", {"l.csv": "image,label\nmon/1.jpg,car\nD:\\tue\\1.jpg,van"}),
        (
            "mon/1.jpg mon/2.jpg",
            {
                "a.csv": "image,label,x,y,w,h\n1.jpg,car,1,1,9,9\n2.jpg,car,1,1,9,9",
                "a copy.csv": "image,label,x,y,w,h\n2.jpg,car,2,1,9,9",
            },
        ),
    ],
)
def test_labels_are_not_assigned_to_wrong_image_or_twice(write_tree, images, text_files):
    dataset = read_dataset(write_tree(images, text_files))
    assert (get_labels(dataset), len(dataset.skipped)) == ({"mon/1.jpg": "car"}, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("exif.csv", "SourceFile,FileName,Make,Model\naudi/a.jpg,a.jpg,Apple,iPhone"),
        ("meta.csv", "image,camera\naudi/a.jpg,north"),
        ("log.json", '{"a": 1}\n{"a": 2}'),
        ("audi/a.txt", ""),
    ],
)
def test_unrelated_files_do_not_affect_class_directories(write_tree, name, content):
    dataset = read_dataset(write_tree("audi/a.jpg bmw/b.jpg", {name: content}))
    assert get_labels(dataset) == {"audi/a.jpg": "audi", "bmw/b.jpg": "bmw"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("annotations.xml", "<annotations/>", "CVAT"),
        ("north/a.json", '{"objects": [{"points": {"exterior": []}}]}', "a.json is an annotation file"),
        ("via.json", '{"a.jpg": {"regions": [{"shape_attributes": {}}]}}', "VIA"),
        ("via.csv", "filename,region_shape_attributes\na.jpg,{}", "VIA.*COCO"),
        ("tasks.json", '[{"value": {"rectanglelabels": ["car"]}}]', "Label Studio"),
        ("north/a.txt", "0 60 40 30 20", "fractions"),
        ("north/a.txt", "0\0 \0.\x005\0", "UTF-8"),
        ("gt/gt.txt", "1,1,20,30,60,20,1,1,1", "unknown format"),
        ("labels/other.txt", YOLO, "match no image"),
        ("labels.xlsx", "PK", "workbook"),
        ("l.csv", 'image,label\na.jpg,"[{""x"": 1}]"', "JSON"),
        ("l.csv", "image,label,make\na.jpg,3,mazda\nb.jpg,3,bmw", "--column model"),
    ],
)
def test_unread_labels_are_not_replaced_by_directory_names(write_tree, name, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_tree("north/a.jpg south/b.jpg", {name: content}))


def test_submission_template_is_not_test_data(write_tree):
    tables = {"train.csv": "image,label\na.jpg,vw", "sample_submission.csv": "image,label\nb.jpg,vw"}
    assert read_test_split(read_dataset(write_tree("train/a.jpg test/b.jpg", tables))) is None


def test_make_and_model_override_category(write_tree):
    root = write_tree("a.jpg", {"l.csv": "image,category,make,model\na.jpg,car,vw,polo"})
    assert get_labels(read_dataset(root)) == {"a.jpg": "vw_polo"}
    assert get_labels(read_dataset(root, columns={"label": "category"})) == {"a.jpg": "car"}


def test_yolo_class_names_are_per_directory(write_tree):
    text_files = {"n/a.txt": YOLO, "n/classes.txt": "vw\nbmw", "s/b.txt": YOLO, "s/classes.txt": "bmw\nvw"}
    assert get_labels(read_dataset(write_tree("n/a.jpg s/b.jpg new/c.jpg", text_files))) == {
        "n/a.jpg": "vw",
        "s/b.jpg": "bmw",
    }


def test_kpt_shape_selects_keypoints(write_tree):
    root = write_tree("a.jpg", {"a.txt": YOLO + " .1 .1 2 .2 .2 2", "data.yaml": "kpt_shape: [2, 3]\nnames: [car]"})
    assert get_boxes(read_dataset(root)) == {"a.jpg": [(30, 20, 60, 40, "car")]}


def test_normalized_boxes_may_exceed_the_image(write_tree):
    root = write_tree("a.jpg", {"l.csv": "image,xmin,ymin,xmax,ymax\na.jpg,-0.1,0,1,0.5"})
    assert get_boxes(read_dataset(root)) == {"a.jpg": [(-12, 0, 132, 40, "object")]}


def test_dlib_boxes_precede_exif_rotation(tmp_path):
    write_image(tmp_path / "a.jpg", exif=EXIF_ROTATE_180)
    write_text(
        tmp_path / "l.xml",
        "<dataset><image file='a.jpg'><box left='0' top='0' width='20' height='10'/></image></dataset>",
    )
    assert get_boxes(read_dataset(tmp_path)) == {"a.jpg": [(100, 70, 20, 10, "object")]}


def test_annotation_directory_finds_sibling_images(write_tree):
    root = write_tree("JPEGImages/a.jpg", {"Annotations/a.xml": format_voc("a.jpg", CAR)})
    assert get_boxes(read_dataset(root / "Annotations")) == {"a.jpg": CAR}


def test_masks_are_not_a_class(write_tree):
    with pytest.raises(InputError, match="masks"):
        read_dataset(write_tree("images/a.jpg masks/a.png", {}))


def test_boxes_take_priority_over_a_table_of_plate_text(write_tree):
    root = write_tree("images/a.jpg", {"labels/a.txt": YOLO, "readings.csv": "filename,label\na.jpg,ZZ01AAA"})
    assert get_boxes(read_dataset(root)) == {"a.jpg": [(30, 20, 60, 40, "0")]}


def test_other_tables_named_submission_are_read(write_tree):
    root = write_tree("a.jpg", {"claim_submissions.csv": "image,label\na.jpg,vw"})
    assert get_labels(read_dataset(root)) == {"a.jpg": "vw"}
