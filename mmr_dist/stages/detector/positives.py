"""Extract positive windows on the workers, and fit the bounding-box regression on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.detector.positives import Augmentation, extract_positive
from mmr_dist.detector.regression import fit_box_weights
from mmr_dist.detector.window import Window
from mmr_dist.detector.window_config import WindowConfig
from mmr_dist.ingest.image_refs import ImageRef, load_stored_crops
from mmr_dist.stages.detector.crop_extractor import select_crop_location
from mmr_dist.stages.detector.windows import WindowSelection, compute_windows_per_task, read_windows
from mmr_dist.store.cache import CacheEntry, read_entries

MAX_COPIES = 128
_WINDOWS_PER_TASK = 600
_PREVIEW_CELL_PIXELS = 4


@dataclass(frozen=True)
class LabelledObject:
    image: ImageRef
    box: Rect
    held_out: bool


def collect_positives(
    run: TaskRunner,
    title: str,
    seed_tag: str,
    objects: Sequence[LabelledObject],
    config: WindowConfig,
    count: int,
    jitter: float,
    vary: Augmentation | None,
) -> list[WindowSelection]:
    """Extract about `count` windows: equally many per object, or one each from a random sample of the objects."""
    copies = min(max(1, round(count / len(objects))), MAX_COPIES if jitter else 1 + config.mirror)
    size = max(1, min(_WINDOWS_PER_TASK, compute_windows_per_task(config.window)) // copies)
    blocks = []
    for held_out in (False, True):
        split_objects = [labelled for labelled in objects if labelled.held_out == held_out]
        if len(objects) > count:
            selected = create_rng(run.seed, seed_tag).permutation(len(split_objects))[
                : -(-count * len(split_objects) // len(objects))
            ]
            split_objects = [split_objects[index] for index in np.sort(selected)]
        blocks += [split_objects[start : start + size] for start in range(0, len(split_objects), size)]
    records = run.map(
        title, extract_positive_windows, [(block, config, copies, jitter, vary, run.seed) for block in blocks]
    )
    return [
        WindowSelection(record, np.arange(len(block) * copies), block[0].held_out)
        for record, block in zip(records, blocks, strict=True)
    ]


def extract_positive_windows(
    objects: Sequence[LabelledObject],
    config: WindowConfig,
    copies: int,
    jitter: float,
    vary: Augmentation | None,
    seed: int,
) -> Arrays:
    images = [
        replace(item.image, crop_locations=(select_crop_location(item.image, np.array(item.box)),)) for item in objects
    ]
    feature_maps, box_deltas = [], []
    total = np.zeros(_get_preview_shape(config.window))
    for item, (stored_crop,) in zip(objects, load_stored_crops(images), strict=True):
        rng = create_rng(seed, "positives", item.image, item.box, jitter)
        box, crop = np.array(stored_crop.to_crop_coordinates(item.box)), item.image.sample.crop is not None
        flip = rng.integers(2)
        for copy in range(copies):
            mirrored = bool(config.mirror and (copy + flip) % 2)
            positive = extract_positive(
                stored_crop.pixels, box, config, rng, jitter=jitter, mirrored=mirrored, crop=crop, vary=vary
            )
            feature_maps.append(positive.feature_map)
            box_deltas.append(positive.box_delta)
            if copy < 2:
                total += np.atleast_3d(cv2.resize(positive.pixels, total.shape[1::-1]))
    # Sort by copy index, so that any prefix covers the objects evenly.
    order = np.argsort(np.arange(len(feature_maps)) % copies, kind="stable")
    mean = total / (len(objects) * min(copies, 2))
    return {"feature_maps": np.stack(feature_maps)[order], "box_deltas": np.stack(box_deltas)[order], "mean": mean}


def compute_mean_window(positives: Sequence[WindowSelection]) -> np.ndarray:
    """The mean of the positive windows as uint8 RGB, with the same number of pixels for each cell."""
    means = [arrays["mean"] for arrays in read_entries((selection.record for selection in positives), "mean")]
    return np.rint(np.average(means, axis=0, weights=list(map(len, positives)))).astype(np.uint8)


def fit_box_regressors(run: TaskRunner, samples: Sequence[Sequence[WindowSelection]]) -> list[CacheEntry]:
    return run.map("Fitting boxes", fit_box_regressor, [(sample,) for sample in samples])


def fit_box_regressor(sample: Sequence[WindowSelection]) -> Arrays:
    return {"weights": fit_box_weights(read_windows(sample), read_windows(sample, "box_deltas"))}


def _get_preview_shape(window: Window) -> tuple[int, int, int]:
    return window.rows * _PREVIEW_CELL_PIXELS, window.columns * _PREVIEW_CELL_PIXELS, 3
