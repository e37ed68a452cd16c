import os
import unicodedata

import pytest
from PIL import Image

from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.data import files
from mmr_dist.data.images import MAX_FILE_BYTES, read_image
from mmr_dist.data.labels import relabel_by_make
from mmr_dist.data.reading import read_dataset, read_images, read_test_split
from tests.data import writers
from tests.data.writers import (
    BOXES,
    format_coco,
    format_voc,
    get_boxes,
    get_names,
    write_box_images,
    write_image,
    write_images,
    write_text,
)

LABELLED_FORMATS = [
    writers.write_corner_csv,
    writers.write_voc,
    writers.write_coco,
    writers.write_yolo,
    writers.write_dlib,
]


@pytest.mark.parametrize("write", LABELLED_FORMATS)
def test_the_same_boxes_in_any_format_are_the_same_samples(tmp_path, write):
    expected = read_dataset(writers.write_csv(write_box_images(tmp_path / "csv")))
    assert get_boxes(expected) == BOXES
    directory = write_box_images(tmp_path / "other")
    file = write(directory)
    before = files.list_files(str(directory))
    for location in (file, directory):
        dataset = read_dataset(location)
        assert (dataset.layout, dataset.skipped) == ("boxes", ())
        assert compute_digest([s.boxes for s in dataset.samples]) == compute_digest([s.boxes for s in expected.samples])
    assert files.list_files(str(directory)) == before


def test_two_formats_in_one_directory_are_rejected(tmp_path):
    writers.write_csv(write_box_images(tmp_path))
    writers.write_coco(tmp_path)
    with pytest.raises(InputError, match=r"CSV .* and COCO"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_boxes_follow_exif_orientation(tmp_path, orientation, drawn_on):
    stored = Image.new("RGB", (120, 80))
    stored.paste("white", (8, 16, 40, 32))
    stored.getexif()[0x0112] = orientation
    stored.save(tmp_path / "a.jpg", exif=stored.getexif())
    left, top, right, bottom = Image.fromarray(read_image(tmp_path / "a.jpg")[..., 0] > 128).getbbox()
    upright = (left, top, right - left, bottom - top, "car")
    box, size = (upright, (80, 120)) if drawn_on == "upright" else ((8, 16, 32, 16, "car"), (120, 80))
    write_text(tmp_path / "a.xml", format_voc("a.jpg", [box], size))
    assert get_boxes(read_dataset(tmp_path)) == {"a.jpg": [upright]}


def test_a_stated_size_that_differs_scales_the_boxes_or_skips_the_image(tmp_path):
    for name, size in (("a", (240, 160)), ("b", (100, 100))):
        write_image(tmp_path / f"{name}.jpg")
        write_text(tmp_path / f"{name}.xml", format_voc(name, [(20, 40, 60, 80, "car")], size))
    dataset = read_dataset(tmp_path)
    assert get_boxes(dataset) == {"a.jpg": [(10, 20, 30, 40, "car")]}
    assert dataset.skipped[0].reason == "is 120 x 80, but its boxes were drawn on 100 x 100"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", format_voc("a.jpg", [(1, 2, 3, 4, "car")], extra="<difficult>1</difficult>")),
        ("c.json", format_coco({"a.jpg": [(1, 2, 3, 4, "car")]}, iscrowd=1)),
        ("c.json", format_coco({"a.jpg": [(1, 2, 3, 4, "car")]}, ignore=True)),
        (
            "d.xml",
            "<dataset><image file='a.jpg'><box left='1' top='2' width='3' height='4' ignore='1'/></image></dataset>",
        ),
        ("b.csv", "image,x,y,w,h,iscrowd,difficult\na.jpg,1,2,3,4,0,TRUE\n"),
    ],
)
def test_ignore_flags(tmp_path, name, content):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / name, content)
    assert [box.ignore for box in read_dataset(tmp_path).samples[0].boxes] == [True]


@pytest.mark.parametrize("pattern", ["{part}/{label}", "{label}/{part}", "unzipped/cars_{part}/{label}"])
def test_training_split_includes_validation_and_excludes_test(tmp_path, pattern):
    for part in ("train", "valid", "test"):
        write_images(tmp_path, *(pattern.format(part=part, label=label) + f"/{part}.jpg" for label in ("audi", "bmw")))
    training, test = read_dataset(tmp_path), read_dataset(tmp_path, split="test")
    assert training.has_test_split
    assert (set(get_boxes(training)), set(get_boxes(test))) == ({"train.jpg", "valid.jpg"}, {"test.jpg"})
    assert {s.label for s in training.samples} == {s.label for s in test.samples} == {"audi", "bmw"}


def test_validation_is_never_offered_as_test(tmp_path):
    write_images(tmp_path, "train/audi/1.jpg", "val/audi/2.jpg", "spare/audi/3.jpg")
    dataset = read_dataset(tmp_path)
    assert (len(dataset.samples), dataset.has_test_split) == (2, False)
    assert any("spare/audi/3.jpg" in note for note in dataset.notes)
    with pytest.raises(InputError, match="no test split"):
        read_dataset(tmp_path, split="test")
    assert get_names(read_dataset(tmp_path / "val", split="test")) == ["audi/2.jpg"]


def test_class_named_train_is_not_a_split(tmp_path):
    dataset = read_dataset(write_images(tmp_path, "bus/1.jpg", "train/2.jpg"))
    assert [sample.label for sample in dataset.samples] == ["bus", "train"]


ONE_BOX = [(1, 2, 3, 4, "car")]


@pytest.mark.parametrize(
    ("directories", "annotations"),
    [
        ("i i", {"l.csv": "image,label,split\ni/a.jpg,car,val\ni/b.jpg,car,Test\n"}),
        ("train test", {"l.csv": "image,label\ntrain/a.jpg,car\ntest/b.jpg,car\n"}),
        ("i i", {"train.csv": "image,label\na.jpg,car\n", "test.csv": "image,label\nb.jpg,car\n"}),
        ("i i", {"labels.csv": "image,label\na.jpg,car\n", "labels_test.csv": "image,label\nb.jpg,car\n"}),
        (
            "train2017 test2017",
            {
                "annotations/instances_train2017.json": format_coco({"a.jpg": ONE_BOX}),
                "annotations/instances_test2017.json": format_coco({"b.jpg": ONE_BOX}),
            },
        ),
        (
            "i i",
            {
                "x/a.xml": format_voc("a", ONE_BOX),
                "x/b.xml": format_voc("b", ONE_BOX),
                "ImageSets/Main/test.txt": "b\n",
            },
        ),
        ("images/train images/test", {"labels/train/a.txt": "0 .5 .5 .1 .1", "labels/test/b.txt": "0 .5 .5 .1 .1"}),
        (
            "images/x images/y",
            {"labels/x/a.txt": "0 .5 .5 .1 .1", "labels/y/b.txt": "", "data.yaml": "names: [car]\ntest: images/y"},
        ),
        ("images images", {"labels/a.txt": "0 .5 .5 .1 .1", "test.txt": "data/images/b.jpg"}),
    ],
)
def test_all_test_split_conventions(tmp_path, directories, annotations):
    for directory, name in zip(directories.split(), ("a.jpg", "b.jpg"), strict=True):
        write_image(tmp_path / directory / name)
    written = [write_text(tmp_path / name, content) for name, content in annotations.items()]
    for location in (tmp_path, *written[: len(written) == 1]):
        training = read_dataset(location)
        assert (list(get_boxes(training)), training.has_test_split) == (["a.jpg"], True)
        assert list(get_boxes(read_dataset(location, split="test"))) == ["b.jpg"]


def test_labels_that_differ_in_case_or_unicode_form_are_one(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Škoda")
    write_images(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    dataset = read_dataset(
        write_text(tmp_path / "l.csv", f"image,label\n1.jpg,ŠKODA\n2.jpg,Škoda\n3.jpg,{decomposed}\n")
    )
    assert {sample.label for sample in dataset.samples} == {"Škoda"}
    assert "'ŠKODA'" in dataset.notes[0]


def test_a_logo_is_labelled_by_its_make(tmp_path):
    dataset = relabel_by_make(read_dataset(write_images(tmp_path, "vw/polo/1.jpg", "ford/ka/2.jpg")))
    assert [sample.label for sample in dataset.samples] == ["ford", "vw"]


def test_logo_boxes_are_labelled_by_their_make(write_tree):
    root = write_tree(
        "a.jpg", {"l.csv": "image,x,y,w,h,label,make\na.jpg,1,1,9,9,vw_golf,vw\na.jpg,20,1,9,9,vw_polo,vw"}
    )
    assert [box.label for box in relabel_by_make(read_dataset(root)).samples[0].boxes] == ["vw", "vw"]


@pytest.mark.parametrize(
    "reference",
    [
        "img\\Škoda 1.jpg",
        "./img/škoda 1.JPG",
        "C:\\Users\\me\\set\\img\\Škoda 1.jpg",
        "/old/img/Škoda 1.jpg",
        "Škoda 1",
        "/data/local-files/?d=cam%5C%C5%A0koda%201.jpg",
        "/data/upload/7/1a2b3c4d-Škoda 1.jpg",
        "http://localhost:8080/data/img/%C5%A0koda%201.jpg?token=1",
        "file:///D:/set/img/Škoda 1.jpg",
    ],
)
def test_paths_from_other_machines(tmp_path, reference):
    write_images(tmp_path, unicodedata.normalize("NFD", "img/Škoda 1.jpg"))
    assert len(read_dataset(write_text(tmp_path / "l.csv", f"image,label\n{reference},a\n")).samples) == 1


def test_same_basename_in_another_directory_does_not_match(tmp_path):
    write_images(tmp_path, "monday/1.jpg", "tuesday/1.jpg")
    dataset = read_dataset(write_text(tmp_path / "l.csv", "image,label\nmonday/1.jpg,a\nfriday/1.jpg,b\n"))
    assert [(item.name, item.reason) for item in dataset.skipped] == [
        ("friday/1.jpg", "is listed in l.csv, but was not found")
    ]
    with pytest.raises(InputError, match=r"could be monday/1\.jpg or tuesday/1\.jpg"):
        read_dataset(write_text(tmp_path / "l.csv", "image,label\n1.jpg,a\n"))


def test_backgrounds_are_read_from_directory_or_list(tmp_path):
    write_images(tmp_path, "bg/a 1.jpg", "bg/deep/b.jpg")
    listed = write_text(tmp_path / "bg.txt", "\ufeffMy backgrounds\r\nbg\\a 1.jpg\r\n\r\nbg/deep/b.jpg \r\n")
    assert get_names(read_images(listed)) == get_names(read_images(tmp_path)) == ["bg/a 1.jpg", "bg/deep/b.jpg"]


def test_missing_or_empty_input_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no file or directory"):
        read_dataset(tmp_path / "absent")
    with pytest.raises(InputError, match="no images in"):
        read_dataset(write_text(tmp_path / "notes.md", "hello").parent)
    with pytest.raises(InputError, match="contains no labels"):
        read_dataset(write_image(tmp_path / "a.jpg"))


def test_a_file_over_the_limit_is_skipped_from_the_listing(tmp_path):
    write_images(tmp_path, "audi/1.jpg", "audi/film.jpg")
    os.truncate(tmp_path / "audi/film.jpg", MAX_FILE_BYTES + 1)
    assert [item.name for item in read_dataset(tmp_path).skipped] == ["audi/film.jpg"]


@pytest.mark.parametrize(
    "annotations",
    [
        {},
        {"l.csv": "image,label\n1.jpg,audi\n"},
        {"train.csv": "image,label\n1.jpg,audi\n", "test.csv": "image\n2.jpg\n"},
    ],
)
def test_unlabelled_test_split_is_ignored(tmp_path, annotations):
    write_images(tmp_path, "train/audi/1.jpg", "test/2.jpg")
    for name, content in annotations.items():
        write_text(tmp_path / name, content)
    training = read_dataset(tmp_path)
    assert (get_names(training), read_test_split(training)) == (["train/audi/1.jpg"], None)
