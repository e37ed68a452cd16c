"""Writes synthetic data sets to disk. A different seed gives different images of the same classes."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.data.demo.cars import draw_front
from mmr_dist.data.demo.classes import CarModel, Make
from mmr_dist.data.demo.logos import draw_logo
from mmr_dist.data.demo.scenes import ImageSize, draw_background, draw_scene

ClassSelection = int | Iterable[int]  # a class count, or explicit class numbers such as range(6, 8)


def write_logos(
    directory: Path, makes: ClassSelection = 4, images_per_class: int = 12, *, seed: int = 0, size: int = 64
) -> Path:
    """Write one class directory per make."""
    for make in map(Make, _get_class_numbers(makes)):
        for index in range(images_per_class):
            rgb = draw_logo(make, create_rng(seed, "badge", make, index), size)
            _save_jpeg(directory / make.name / f"{seed}-{index:05}.jpg", rgb)
    return directory


def write_fronts(
    directory: Path, models: ClassSelection = 6, images_per_class: int = 8, *, seed: int = 0, width: int = 224
) -> Path:
    """Write one class directory per model."""
    for model in map(CarModel, _get_class_numbers(models)):
        for index in range(images_per_class):
            rgb = draw_front(model, create_rng(seed, "front", model, index), width)
            _save_jpeg(directory / model.label / f"{seed}-{index:05}.jpg", rgb)
    return directory


def write_scenes(
    directory: Path,
    models: ClassSelection = 6,
    images_per_class: int = 8,
    *,
    seed: int = 0,
    size: ImageSize = (640, 480),
    camera: int | None = None,
) -> Path:
    """Write `images/` with one car per image, and `boxes.csv` with each front's box, label and make.

    The CSV at `get_plate_csv_path(directory)` has the same rows with plate boxes.
    """
    fronts, plates = [], []
    for model in map(CarModel, _get_class_numbers(models)):
        for index in range(images_per_class):
            scene = draw_scene([model], create_rng(seed, "scene", model, index), size, camera)
            name = f"images/{seed}-{model.number:03}-{index:05}.jpg"
            _save_jpeg(directory / name, scene.rgb)
            (car,) = scene.cars
            fronts.append((name, *map(int, car.box), model.label, model.make.name))
            plates.append((f"{directory.resolve().name}/{name}", *map(int, car.plate), model.label, model.make.name))
    _write_boxes(directory / "boxes.csv", fronts)
    _write_boxes(get_plate_csv_path(directory), plates)
    return directory


def get_plate_csv_path(scenes: Path) -> Path:
    """Return the path of the plate CSV. It is outside `scenes`, so that the directory has one set of boxes."""
    return scenes.resolve().with_name(f"{scenes.resolve().name}-plates.csv")


def write_backgrounds(directory: Path, count: int = 20, *, seed: int = 0, size: ImageSize = (640, 480)) -> Path:
    """Write street images without cars."""
    for index in range(count):
        _save_jpeg(directory / f"{seed}-{index:05}.jpg", draw_background(create_rng(seed, "background", index), size))
    return directory


def write_crops(directory: Path, positives: int = 40, negatives: int = 40, *, seed: int = 0, width: int = 84) -> Path:
    """Write `positives/` with car fronts, and `negatives/` with street crops of the same size."""
    for index in range(positives):
        rgb = draw_front(CarModel(index % 12), create_rng(seed, "positive", index), width)
        _save_jpeg(directory / "positives" / f"{seed}-{index:05}.jpg", rgb)
    height = round(width * 1.1 / 2.8)
    for index in range(negatives):
        rng = create_rng(seed, "negative", index)
        x, y = rng.integers(width), rng.integers(3 * height)
        street = draw_background(rng, (2 * width, 4 * height))
        _save_jpeg(directory / "negatives" / f"{seed}-{index:05}.jpg", street[y : y + height, x : x + width])
    return directory


def _get_class_numbers(classes: ClassSelection) -> Iterable[int]:
    return range(classes) if isinstance(classes, int) else classes


def _save_jpeg(path: Path, rgb: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    encoded = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    path.write_bytes(encoded.tobytes())


def _write_boxes(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [("image", "x", "y", "width", "height", "label", "make"), *rows]
        )
