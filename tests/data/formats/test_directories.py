import pytest

from mmr_dist.data.reading import read_dataset
from tests.data.writers import write_images, write_text


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Škoda Octavia/车 1.jpg", "audi/2.JPG"], [("audi", None), ("Škoda Octavia", None)]),
        (["zip/audi/1.jpg", "zip/bmw/1.jpg", "__MACOSX/zip/audi/._1.jpg"], [("audi", None), ("bmw", None)]),
        (["audi/2027-01-01/1.jpg", "bmw/2027-01-02/1.jpg"], [("audi", None), ("bmw", None)]),
        (["audi/images/1.jpg", "bmw/images/1.jpg"], [("audi", None), ("bmw", None)]),
        (["audi/1.jpg", "audi/more/1.jpg", "bmw/1.jpg"], [("audi", None), ("audi", None), ("bmw", None)]),
        (
            ["ds/3/1.jpg", "mazda/3/1.jpg", "vw/vw_polo/1.jpg"],
            [("ds_3", "ds"), ("mazda_3", "mazda"), ("vw_polo", "vw")],
        ),
    ],
)
def test_directory_names_are_labels(tmp_path, names, expected):
    dataset = read_dataset(write_images(tmp_path, *names))
    assert (dataset.layout, [(sample.label, sample.make) for sample in dataset.samples]) == ("classes", expected)


def test_unclassified_images_and_other_files_are_reported(tmp_path):
    write_images(tmp_path, "audi/1.jpg", "bmw/1.jpg", "montage.jpg")
    write_text(tmp_path / "audi/1.txt", "a caption")
    write_text(tmp_path / "counts.csv", "label,count\naudi,1\n")
    dataset = read_dataset(tmp_path)
    assert (dataset.layout, [item.name for item in dataset.skipped]) == ("classes", ["montage.jpg"])
    assert "1 .txt" in " ".join(dataset.notes)


def test_generic_directory_name_is_not_a_label(tmp_path):
    assert read_dataset(write_images(tmp_path, "images/1.jpg")).layout == "images"


def test_similar_labels_are_reported(tmp_path):
    assert "'vw_polo' and 'vwpolo'" in read_dataset(write_images(tmp_path, "vwpolo/1.jpg", "vw_polo/1.jpg")).notes[0]


def test_positive_and_negative_directories_are_crops(tmp_path):
    dataset = read_dataset(write_images(tmp_path, "Positives/day/1.jpg", "neg/1.jpg"))
    assert (dataset.layout, [sample.crop for sample in dataset.samples]) == ("crops", ["positive", "negative"])
