"""The inputs that are scanned in training: photos, backgrounds and mosaics of crops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mmr_dist.core.crops import Crop
from mmr_dist.core.hashing import create_rng
from mmr_dist.detector.annotated_image import AnnotatedImage, build_mosaic
from mmr_dist.detector.window_config import WindowConfig
from mmr_dist.ingest.image_refs import ImageRef, load_stored_crops, read_original_image
from mmr_dist.stages.detector.crop_extractor import get_stored_scale
from mmr_dist.stages.detector.labels import get_ignored_boxes, get_object_boxes, get_other_class_boxes

_CROPS_PER_MOSAIC = 49
_TILE_SIZE_FACTOR = 1.25
# A negative crop this many times the minimum object size is scanned as a background image.
_LARGE_CROP_FACTOR = 4
# If the stored overview would need more upscaling than this, the original file is read instead.
_MAX_UPSCALE = 1.3
_MAX_WINDOWS_PER_IMAGE = 3e6
# A default mining pass then has about 64 tasks. The partition affects results, so it cannot depend on the worker count.
_WINDOWS_PER_TASK = 6e5
_SOURCES_PER_TASK = 64
# In windows. Reading and augmenting an image costs this much, however few windows it has.
_MIN_SOURCE_COST = 4e4
# A few large photos would exhaust the budget with little diversity, so it is extended until there are this many.
_MIN_SOURCES, _MAX_BUDGET_FACTOR = 32, 4


@dataclass(frozen=True)
class ScanInput:
    hash_tag = "Source"  # feeds seeds and stored digests: do not change

    kind: Literal["photo", "background", "sheet"]
    images: tuple[ImageRef, ...]
    held_out: bool

    def estimate_scanned_windows(self, config: WindowConfig) -> float:
        """Estimate the number of windows that one scan evaluates."""
        return min(self._estimate_total_windows(config), _MAX_WINDOWS_PER_IMAGE)

    def compute_scanned_fraction(self, config: WindowConfig) -> float:
        """Return the fraction of the area to scan. It is below 1 for very large photos, to bound time and memory."""
        return self.estimate_scanned_windows(config) / self._estimate_total_windows(config)

    def _estimate_total_windows(self, config: WindowConfig) -> float:
        window, image = config.window, self.images[0]
        if self.kind == "sheet":
            cells = len(self.images) * window.box_columns * window.box_rows * _TILE_SIZE_FACTOR**2
        else:
            cells = image.width * image.height * (window.box_columns / self.get_min_size(config)) ** 2
        return cells / (1 - window.scale_step**-2)

    def get_min_size(self, config: WindowConfig) -> float:
        """In original pixels. A background has no object at any size, so it is scanned at full stored resolution."""
        if self.kind == "background" and not self.needs_original_file(config):
            return _get_window_width(config) / get_stored_scale(self.images[0].crop_locations[0])
        return config.min_size

    def needs_original_file(self, config: WindowConfig) -> bool:
        stored = get_stored_scale(self.images[0].crop_locations[0])
        return self.kind != "sheet" and min(1, _get_window_width(config) / config.min_size) > _MAX_UPSCALE * stored


@dataclass(frozen=True)
class LoadedScanInput:
    image: AnnotatedImage
    tile_boxes: np.ndarray  # (images, 4): the box of each source image within `image`


def build_scan_inputs(
    images: Sequence[ImageRef],
    backgrounds: Sequence[ImageRef],
    held_out: bool,
    config: WindowConfig,
    rng: np.random.Generator,
) -> list[ScanInput]:
    """Build the inputs of one split. `rng` determines how crops are grouped into mosaics."""
    sources = [ScanInput("background", (image,), held_out) for image in backgrounds]
    crops = []
    for image in images:
        large = image.width * image.height > (_LARGE_CROP_FACTOR * config.min_size) ** 2 / config.window.aspect
        if image.sample.crop is None:
            sources.append(ScanInput("photo", (image,), held_out))
        elif image.sample.crop == "negative" and large:
            sources.append(ScanInput("background", (image,), held_out))
        else:
            crops.append(image)
    if crops:
        # Images are sorted by hash, so consecutive images are unrelated.
        order = np.roll(np.arange(len(crops)), rng.integers(len(crops)))
        for mosaic_indices in np.array_split(order, -(-len(crops) // _CROPS_PER_MOSAIC)):
            sources.append(ScanInput("sheet", tuple(crops[index] for index in mosaic_indices), held_out))
    return sources


def sample_within_budget(
    sources: Sequence[ScanInput], config: WindowConfig, windows: float, rng: np.random.Generator
) -> list[ScanInput]:
    """Return a random subset of `sources` that totals about `windows` windows, in the original order.

    Labelled images and backgrounds are interleaved, so that each gets half of the budget.
    """
    order = rng.permutation(len(sources))
    costs = np.maximum([sources[index].estimate_scanned_windows(config) for index in order], _MIN_SOURCE_COST)
    background = np.array([sources[index].kind == "background" for index in order], bool)
    spent_on_kind = np.where(background, np.cumsum(costs * background), np.cumsum(costs * ~background)) - costs
    interleaved = np.argsort(spent_on_kind, kind="stable")
    spent = np.cumsum(costs[interleaved]) - costs[interleaved]
    is_within_budget = spent < windows * np.where(np.arange(len(interleaved)) < _MIN_SOURCES, _MAX_BUDGET_FACTOR, 1)
    return [sources[index] for index in np.sort(order[interleaved[is_within_budget]])]


def partition_into_tasks(
    sources: Sequence[ScanInput], config: WindowConfig, extra_costs: np.ndarray | None = None
) -> Iterator[slice]:
    """Yield one slice of `sources` per task. `extra_costs` is another cost per source, as a fraction of a task."""
    start, load = 0, 0.0
    for index, source in enumerate(sources):
        load += max(
            source.estimate_scanned_windows(config) / _WINDOWS_PER_TASK,
            1 / _SOURCES_PER_TASK,
            0 if extra_costs is None else extra_costs[index],
        )
        if load >= 1 or index + 1 == len(sources) or sources[index + 1].held_out != source.held_out:
            yield slice(start, index + 1)
            start, load = index + 1, 0.0


def load_scan_inputs(sources: Sequence[ScanInput], config: WindowConfig, seed_key: object) -> Iterator[LoadedScanInput]:
    stored = [image for source in sources if not source.needs_original_file(config) for image in source.images]
    loaded = load_stored_crops([replace(image, crop_locations=image.crop_locations[:1]) for image in stored])
    overviews: dict[str, Crop] = {
        image.key: stored_crops[0] for image, stored_crops in zip(stored, loaded, strict=True)
    }
    for source in sources:
        if source.kind == "sheet":
            crops = [overviews[image.key].pixels for image in source.images]
            yield _annotate_mosaic(source, crops, config, create_rng(0, "sheet", seed_key, source))
        else:
            image = source.images[0]
            yield _annotate_photo(
                source,
                read_original_image(image) if source.needs_original_file(config) else overviews[image.key].pixels,
                config,
            )


def _annotate_photo(source: ScanInput, pixels: np.ndarray, config: WindowConfig) -> LoadedScanInput:
    image = source.images[0]
    scale = np.tile(np.divide(pixels.shape[1::-1], (image.width, image.height)), 2)
    objects = get_object_boxes(image, config.label)
    trainable = config.is_trainable(objects)
    annotated = AnnotatedImage(
        pixels,
        source.get_min_size(config) * scale[0],
        objects[trainable] * scale,
        np.vstack([objects[~trainable], get_ignored_boxes(image.sample.boxes)]) * scale,
        get_other_class_boxes(image.sample.boxes, config.label) * scale,
        fully_labelled=source.kind == "background",
    )
    return LoadedScanInput(annotated, np.array([[0.0, 0.0, *pixels.shape[1::-1]]]))


def _annotate_mosaic(
    source: ScanInput, crops: list[np.ndarray], config: WindowConfig, rng: np.random.Generator
) -> LoadedScanInput:
    width = _TILE_SIZE_FACTOR * min(config.min_size, _get_window_width(config))
    pixels, tile_boxes = build_mosaic(crops, (round(width), max(1, round(width / config.window.aspect))), rng)
    positive = np.array([image.sample.crop == "positive" for image in source.images])
    return LoadedScanInput(AnnotatedImage(pixels, width / _TILE_SIZE_FACTOR, tile_boxes[positive]), tile_boxes)


def _get_window_width(config: WindowConfig) -> float:
    """Return the object width in pixels at the scale at which the channels are computed."""
    return config.window.cell * config.window.box_columns
