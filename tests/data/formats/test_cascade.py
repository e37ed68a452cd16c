import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from tests.data.writers import BOXES, get_boxes, write_box_images, write_image, write_info, write_text

UNLABELLED = {name: [(*box[:4], "object") for box in boxes] for name, boxes in BOXES.items()}


def test_info_dat_with_windows_conventions(tmp_path):
    info = write_info(write_box_images(tmp_path))
    assert get_boxes(read_dataset(info)) == UNLABELLED
    write_text(info, "\ufeffCars of 2026\r\n" + info.read_text().replace("/", "\\").replace("\n", "\r\n\r\n"))
    assert get_boxes(read_dataset(info)) == UNLABELLED


def test_background_list_is_included(tmp_path):
    write_info(write_box_images(tmp_path))
    write_image(tmp_path / "neg/street.jpg")
    write_text(tmp_path / "bg.txt", "neg/street.jpg\n")
    assert get_boxes(read_dataset(tmp_path)) == {**UNLABELLED, "street.jpg": []}


@pytest.mark.parametrize("line", ["2 1 2 3 4", "0.5 1 2"])
def test_wrong_box_count_is_reported(tmp_path, line):
    with pytest.raises(InputError, match=r"box count .* coordinates in info\.dat, line 1"):
        read_dataset(write_text(write_box_images(tmp_path) / "info.dat", f"images/a.jpg {line}\n"))
