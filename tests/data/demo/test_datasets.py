import numpy as np
import pytest

from mmr_dist.core.hashing import create_rng
from mmr_dist.data.demo import datasets
from mmr_dist.data.demo.classes import CarModel, Make
from mmr_dist.data.demo.scenes import draw_scene
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset


def test_every_class_has_its_own_name():
    assert len({Make(number).name for number in range(1000)}) == 1000
    assert len({CarModel(number).label for number in range(1000)}) == 1000


@pytest.mark.parametrize(
    ("write", "layout"),
    [(datasets.write_logos, "classes"), (datasets.write_fronts, "classes"), (datasets.write_crops, "crops")],
)
def test_seed_changes_images_but_not_classes(tmp_path, write, layout):
    first, again, other = (
        read_dataset(write(tmp_path / name, 2, 2, seed=seed)) for name, seed in zip("abc", (0, 0, 1), strict=True)
    )
    assert first.layout == layout
    assert [sample.label for sample in first.samples] == [sample.label for sample in other.samples]
    photo, same, different = (read_image(dataset.samples[0].uri) for dataset in (first, again, other))
    assert np.array_equal(photo, same) and not np.array_equal(photo, different)


def test_fronts_have_the_real_proportions_around_their_plates(tmp_path):
    scenes = datasets.write_scenes(tmp_path / "scenes", 2, 1)
    for photo, same in zip(
        read_dataset(scenes).samples, read_dataset(datasets.get_plate_csv_path(scenes)).samples, strict=True
    ):
        front, (x, y, width, height) = photo.boxes[0], same.boxes[0].rect
        expected = (x - 0.9 * width, y + height / 2 - 0.7 * width, 2.8 * width, 1.1 * width)
        assert front.rect == pytest.approx(expected, abs=0.06 * width)
        assert photo.uri == same.uri and front.label.startswith(front.make)


@pytest.mark.parametrize("size", [(1920, 1080), (90, 160)])
def test_cars_fit_in_an_image_of_any_size(size):
    scene = draw_scene([CarModel(0), CarModel(1)], create_rng(0), size)
    assert scene.rgb.shape == (size[1], size[0], 3)
    for x, y, width, height in (car.box for car in scene.cars):
        assert 0 <= x < x + width <= size[0] and 0 <= y < y + height <= size[1]
