"""Data set statistics and findings for `mmr check`."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.data.dataset import Dataset, Sample, SkippedImage
from mmr_dist.data.deduplication.leakage import ImageFingerprints, find_leakage
from mmr_dist.data.deduplication.spool import ThumbnailSpool
from mmr_dist.data.deduplication.thumbnails import create_thumbnails
from mmr_dist.data.files import read_bytes
from mmr_dist.data.images import get_skip_reason, read_image
from mmr_dist.data.splits import ImageGrouper, find_unsplittable_labels

_MAX_THREADS = 8  # each holds a decoded image in memory
_BATCH_SIZE = 16  # images per task, as a small image decodes faster than a task is scheduled


class _DecodedImage(NamedTuple):
    content_hash: str
    thumbnails: np.ndarray
    size: tuple[int, int]  # width and height


@dataclass(frozen=True)
class SizeSummary:
    """Width and height, in pixels, at the minimum, median and maximum area."""

    smallest: tuple[float, float]
    median: tuple[float, float]
    largest: tuple[float, float]


@dataclass(frozen=True)
class LabelStatistics:
    images: int
    groups: int
    boxes: int
    box_sizes: SizeSummary | None


@dataclass(frozen=True)
class DatasetReport:
    """Images are listed by name. Each inner list is one set of duplicates. Field names are JSON keys."""

    source: str
    layout: str
    images: int
    groups: int
    image_sizes: SizeSummary | None
    labels: dict[str, LabelStatistics]
    images_without_boxes: int
    ignored_boxes: int
    notes: list[str]
    skipped: list[SkippedImage]
    duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    under_two_labels: list[list[str]]
    boxes_outside_the_image: list[str]
    labels_in_one_group: list[str]


@dataclass(frozen=True)
class LeakedImage:
    test: str
    training: str
    reason: str


class DecodedDataset:
    """A data set with the content hash, thumbnails and size of every readable image."""

    def __init__(self, dataset: Dataset, advance: Callable[[], None] = lambda: None) -> None:
        self.dataset = dataset
        self.samples: list[Sample] = []
        self.content_hashes: list[str] = []
        self.sizes: list[tuple[int, int]] = []
        self.thumbnails = ThumbnailSpool()
        self.skipped = list(dataset.skipped)
        batches = batched(dataset.samples, _BATCH_SIZE, strict=False)
        with ThreadPoolExecutor(min(_MAX_THREADS, os.process_cpu_count() or 1)) as pool:
            results = pool.map(lambda batch: list(map(_decode_sample, batch)), batches, buffersize=4 * _MAX_THREADS)
            for sample, result in zip(dataset.samples, chain.from_iterable(results), strict=True):
                if isinstance(result, SkippedImage):
                    self.skipped.append(result)
                else:
                    self.samples.append(sample)
                    self.content_hashes.append(result.content_hash)
                    self.sizes.append(result.size)
                    self.thumbnails.write(len(self.thumbnails), result.thumbnails)
                advance()

    def get_fingerprints(self) -> ImageFingerprints:
        return ImageFingerprints.from_samples(self.samples, self.content_hashes, self.thumbnails)


def inspect_dataset(data: DecodedDataset) -> DatasetReport:
    samples = data.samples
    groups, duplicate_ids = _group_images(data)
    duplicate_sets = _group_repeated_keys(duplicate_ids.tolist())
    names = [sample.name for sample in samples]
    classes = [sample.label or sample.crop for sample in samples]
    has_boxes = data.dataset.layout == "boxes"
    return DatasetReport(
        source=data.dataset.source,
        layout=data.dataset.layout,
        images=len(samples),
        groups=len(set(groups.tolist())),
        image_sizes=_summarize_sizes(data.sizes),
        labels=_compute_label_statistics(samples, groups),
        images_without_boxes=sum(has_boxes and not sample.boxes for sample in samples),
        ignored_boxes=sum(box.ignore for sample in samples for box in sample.boxes),
        notes=list(data.dataset.notes),
        skipped=sorted(data.skipped, key=lambda skipped: skipped.name),
        duplicates=[[names[index] for index in members] for members in _group_repeated_keys(data.content_hashes)],
        near_duplicates=[
            [names[index] for index in members]
            for members in duplicate_sets
            if len({data.content_hashes[index] for index in members}) > 1
        ],
        under_two_labels=[
            [f"{names[index]} ({classes[index]})" for index in members]
            for members in duplicate_sets
            if len({classes[index] for index in members}) > 1
        ],
        boxes_outside_the_image=[
            sample.name for sample, size in zip(samples, data.sizes, strict=True) if _has_box_outside(sample, *size)
        ],
        labels_in_one_group=list(map(str, find_unsplittable_labels(groups, classes))) if all(classes) else [],
    )


def list_leaked_images(training: DecodedDataset, test: DecodedDataset) -> list[LeakedImage]:
    return [
        LeakedImage(test.samples[index].name, training.samples[match.training_index].name, match.reason)
        for index, match in find_leakage(training.get_fingerprints(), test.get_fingerprints()).items()
    ]


def _decode_sample(sample: Sample) -> _DecodedImage | SkippedImage:
    try:
        content = read_bytes(sample.uri)
        rgb = read_image(content)
    except InputError as error:
        return SkippedImage(sample.name, get_skip_reason(error))
    return _DecodedImage(compute_digest(content), create_thumbnails(rgb, sample.boxes), (rgb.shape[1], rgb.shape[0]))


def _group_images(data: DecodedDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the group ids and the duplicate ids. The similarity index is released on return."""
    grouper = ImageGrouper.from_thumbnails(data.samples, data.content_hashes, data.thumbnails)
    return grouper.find_groups(), grouper.find_duplicates()


def _group_repeated_keys(keys: Iterable[object]) -> list[list[int]]:
    """Return the indices of each repeated key, largest set first."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return sorted((members for members in indices.values() if len(members) > 1), key=len, reverse=True)


def _compute_label_statistics(samples: Sequence[Sample], groups: np.ndarray) -> dict[str, LabelStatistics]:
    image_groups: dict[str, Counter[int]] = defaultdict(Counter)
    box_sizes = defaultdict(list)
    for sample, group in zip(samples, groups.tolist(), strict=True):
        boxes = [box for box in sample.boxes if not box.ignore]
        for label in filter(None, {sample.label, sample.crop, *(box.label for box in boxes)}):
            image_groups[label][group] += 1
        for box in boxes:
            box_sizes[box.label].append((box.rect.width, box.rect.height))
    return {
        label: LabelStatistics(
            group_counts.total(), len(group_counts), len(box_sizes[label]), _summarize_sizes(box_sizes[label])
        )
        for label, group_counts in sorted(image_groups.items())
    }


def _summarize_sizes(sizes: Sequence[tuple[float, float]]) -> SizeSummary | None:
    by_area = sorted(sizes, key=lambda size: (size[0] * size[1], size))
    return SizeSummary(by_area[0], by_area[len(by_area) // 2], by_area[-1]) if sizes else None


def _has_box_outside(sample: Sample, image_width: int, image_height: int) -> bool:
    """Return whether a box centre is outside the image, which suggests wrong columns or a wrong orientation."""
    return any(
        not (0 <= x + width / 2 <= image_width and 0 <= y + height / 2 <= image_height)
        for x, y, width, height in (box.rect for box in sample.boxes if not box.ignore)
    )
