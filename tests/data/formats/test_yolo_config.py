import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset, read_test_split
from tests.data.writers import get_labels, get_names, run_with_memory_limit

LINE = "0 .5 .5 .5 .5"


def create_label_files(images):
    return {name.replace("images/", "labels/").replace(".jpg", ".txt"): LINE for name in images.split()}


@pytest.mark.parametrize("location", [".", "data.yaml"])
@pytest.mark.parametrize(
    ("config", "lists"),
    [
        ("train: n/images\nval: s/images\ntest: t/images", {}),
        ("train: [n/images, s/images]\ntest: [t/images]", {}),
        ("train: ../n/images\nval: ../s/images\ntest: ../t/images", {}),
        ("path: /content/cars\ntrain: n/images\nval: s\ntest: t/images/", {}),
        ("train: C:\\cars\\n\\images\nval: /content/s/images\ntest: /content/t/images", {}),
        ("train: [n, s, t]\ntest: t", {}),
        (
            "train: a.txt\ntest: lists/b.txt",
            {"a.txt": "./n/images/1.jpg\ns/images/1.jpg", "lists/b.txt": "t/images/1.jpg"},
        ),
    ],
)
def test_only_listed_images_are_read(write_tree, location, config, lists):
    images = "n/images/1.jpg s/images/1.jpg t/images/1.jpg rejected/images/1.jpg"
    root = write_tree(images, {**create_label_files(images), **lists, "data.yaml": f"{config}\nnames: [car]"})
    training = read_dataset(root / location)
    assert get_labels(training) == {"n/images/1.jpg": "car", "s/images/1.jpg": "car"}
    assert get_names(read_test_split(training)) == ["t/images/1.jpg"]


def test_unlisted_images_do_not_become_negatives(write_tree):
    text_files = {"labels/a.txt": LINE, "train.txt": "./images/a.jpg", "data.yaml": "train: train.txt\nnames: [car]"}
    assert get_names(read_dataset(write_tree("images/a.jpg images/todo.jpg", text_files))) == ["images/a.jpg"]


@pytest.mark.parametrize("path", ["../datasets/cars", "cars", "datasets/cars"])
def test_path_key_locates_the_dataset(write_tree, path):
    images = "datasets/cars/images/train/a.jpg"
    root = write_tree(images, {**create_label_files(images), "cfg/x.yaml": f"path: {path}\ntrain: images/train\nnc: 1"})
    assert get_labels(read_dataset(root / "cfg/x.yaml")) == {"images/train/a.jpg": "0"}


def test_config_without_names_applies_beside_classes_file(write_tree):
    images = "images/x/a.jpg images/y/b.jpg"
    text_files = {"classes.txt": "car", "data.yaml": "nc: 1\ntrain: images/x\ntest: images/y"}
    assert get_labels(read_dataset(write_tree(images, create_label_files(images) | text_files))) == {
        "images/x/a.jpg": "car"
    }


def test_validation_key_does_not_expose_test_directory(write_tree):
    images = "train/images/a.jpg test/images/b.jpg"
    root = write_tree(images, {**create_label_files(images), "data.yaml": "train: train/images\nval: test/images"})
    assert get_names(read_dataset(root)) == ["train/images/a.jpg"]


def test_each_nested_dataset_has_its_own_config(write_tree):
    images = "n/images/a.jpg s/images/a.jpg"
    root = write_tree(
        images, {**create_label_files(images), "n/data.yaml": "names: [vw]", "s/data.yaml": "names: [bmw]"}
    )
    assert get_labels(read_dataset(root)) == {"n/images/a.jpg": "vw", "s/images/a.jpg": "bmw"}


def test_missing_training_path_is_rejected(write_tree):
    root = write_tree("images/a.jpg", {"labels/a.txt": LINE, "data.yaml": "train: other/images"})
    with pytest.raises(InputError, match="train: other/images"):
        read_dataset(root)


@pytest.mark.parametrize("width", [1, 9])
def test_nested_aliases_are_rejected_within_memory_limit(write_tree, width):
    levels = "".join(f"l{level + 1}: &l{level + 1} [{', '.join([f'*l{level}'] * width)}]\n" for level in range(10))
    root = write_tree("a.jpg", {"a.txt": LINE, "data.yaml": f"names: [car]\nl0: &l0 [x]\n{levels}test: *l10"})
    assert "InputError" in run_with_memory_limit(root)


@pytest.mark.parametrize("list_directory", ["export", "export/splits"])
def test_darknet_lists_match_whole_paths(write_tree, list_directory):
    images = "export/camA/images/1.jpg export/camB/images/1.jpg"
    root = write_tree(images, {**create_label_files(images), f"{list_directory}/test.txt": "camB/images/1.jpg"})
    assert get_names(read_dataset(root)) == ["export/camA/images/1.jpg"]
