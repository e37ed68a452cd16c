"""Converts a fixed list of files to training sets, reading only the files that are not cached."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import compute_digest
from mmr_dist.data.dataset import Dataset, Sample, SkippedImage
from mmr_dist.data.deduplication.leakage import ImageFingerprints
from mmr_dist.data.skipping import require_usable_images
from mmr_dist.data.splits import ImageGrouper, find_groups, order_by_content
from mmr_dist.ingest.batches import get_batch_store, get_ingest_version
from mmr_dist.ingest.distributed_search import DistributedSimilarityIndex
from mmr_dist.ingest.image_refs import CropExtractor, ImageRef, TrainingSet
from mmr_dist.ingest.stored_images import StoredImages, StoredThumbnails, store_images
from mmr_dist.store.cache import get_task_name

_MIN_DISTRIBUTED_GROUPING = 1500  # images; fewer are grouped on the driver in about a second


@dataclass(frozen=True)
class _UsableImages:
    """Sorted by content hash. The fields have one element per image."""

    samples: list[Sample]
    keys: np.ndarray  # S32: a hash of the content and the labels
    stored: StoredImages
    positions: np.ndarray  # among all the files of the run

    def select(self, indices: np.ndarray) -> _UsableImages:
        samples = [self.samples[index] for index in indices.tolist()]
        return _UsableImages(samples, self.keys[indices], self.stored[indices], self.positions[indices])

    @cached_property
    def content_hashes(self) -> list[str]:
        return _decode_hashes(self.stored.files["content_hash"])

    def create_refs(self, extractor: CropExtractor, extractor_index: int) -> list[ImageRef]:
        extractor_key, code_version = compute_digest(extractor)[:16], get_ingest_version([extractor])
        return [
            ImageRef(key + extractor_key, content_hash, sample, width, height, batch, locations, code_version)
            for key, content_hash, sample, (width, height), (batch, locations) in zip(
                _decode_hashes(self.keys),
                self.content_hashes,
                self.samples,
                self.stored.files[["width", "height"]].tolist(),
                self.stored.list_crop_locations(extractor_index),
                strict=True,
            )
        ]


@dataclass(frozen=True)
class IngestResult:
    layout: str
    extractors: Sequence[CropExtractor]
    images: _UsableImages
    groups: np.ndarray
    backgrounds: _UsableImages
    background_groups: np.ndarray
    leakage_index: ImageFingerprints  # for detecting training images in test data
    skipped: list[SkippedImage]
    read_count: int  # files that were not cached

    def create_training_sets(self) -> list[TrainingSet]:
        """Return one per crop extractor. They hold several objects per image, so only a fit builds them."""
        return [
            TrainingSet(
                self.layout,
                self.images.create_refs(extractor, extractor_index),
                self.groups,
                self.backgrounds.create_refs(extractor, extractor_index),
                self.background_groups,
            )
            for extractor_index, extractor in enumerate(self.extractors)
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, labels and groups; independent of file names."""
        # The groups' names change no model, but a bundle keeps them for the gate.
        hashes = self.leakage_index.content_hashes
        named_groups = sorted((hashes[image], name) for image, name in self.leakage_index.groups.tolist())
        keys, background_keys = _decode_hashes(self.images.keys), _decode_hashes(self.backgrounds.keys)
        return compute_digest(self.layout, keys, self.groups, named_groups, background_keys)


def ingest_training_sets(
    run: TaskRunner, dataset: Dataset, backgrounds: Dataset | None, extractors: Sequence[CropExtractor]
) -> list[TrainingSet]:
    return ingest_dataset(run, dataset, backgrounds, extractors).create_training_sets()


def ingest_dataset(
    run: TaskRunner, dataset: Dataset, backgrounds: Dataset | None, extractors: Sequence[CropExtractor]
) -> IngestResult:
    backgrounds = backgrounds or Dataset("", "images", ())
    batch_run = replace(run, store=get_batch_store(run.store, extractors))
    stored, read_count = store_images(batch_run, [*dataset.samples, *backgrounds.samples], tuple(extractors))
    labelled, skipped = _select_usable_images(dataset, stored, 0)
    unlabelled, skipped_backgrounds = _select_usable_images(backgrounds, stored, len(dataset.samples))
    unlabelled = unlabelled.select(np.unique(unlabelled.stored.files["content_hash"], return_index=True)[1])
    leakage_index = ImageFingerprints.from_samples(
        labelled.samples + unlabelled.samples,
        labelled.content_hashes + unlabelled.content_hashes,
        StoredThumbnails(stored[np.concatenate([labelled.positions, unlabelled.positions])]),
    )
    return IngestResult(
        dataset.layout,
        extractors,
        labelled,
        _get_groups(run, labelled),
        unlabelled,
        _get_groups(run, unlabelled),
        leakage_index,
        skipped + skipped_backgrounds,
        read_count,
    )


def _get_groups(run: TaskRunner, images: _UsableImages) -> np.ndarray:
    """Return `find_groups` of the images. It is cached, as it is most of the work of a run with no new image."""
    if not images.samples:
        return np.zeros(0, np.int64)
    named_groups = json.dumps([sample.groups for sample in images.samples])
    entry = run.store.get_entry(get_task_name(find_groups), images.keys, named_groups, get_ingest_version(()))
    if entry.exists():
        return entry.read("groups")
    if len(images.samples) < _MIN_DISTRIBUTED_GROUPING:
        groups = find_groups(images.samples, images.content_hashes, StoredThumbnails(images.stored))
    else:
        order = order_by_content(images.samples, images.content_hashes)
        index = DistributedSimilarityIndex(run, images.stored[order])
        groups = ImageGrouper(images.samples, images.content_hashes, order, index).find_groups()
        index.close()
    entry.write({"groups": groups})
    return groups


def _select_usable_images(
    dataset: Dataset, stored: StoredImages, start: int
) -> tuple[_UsableImages, list[SkippedImage]]:
    """The images of `dataset` are at `start` in `stored`."""
    positions = start + np.arange(len(dataset.samples))
    stored, skipped = stored[positions], list(dataset.skipped)
    content_hashes = stored.files["content_hash"]
    _, hash_indices, counts = np.unique(content_hashes, return_inverse=True, return_counts=True)
    is_usable = content_hashes != b""
    suspects = np.flatnonzero(~is_usable | (counts[hash_indices] > 1)).tolist()
    classes = defaultdict(set)
    for index in suspects:
        classes[hash_indices[index]].add(dataset.samples[index].label or dataset.samples[index].crop or "")
    for index in suspects:
        name, labels = dataset.samples[index].name, classes[hash_indices[index]]
        if not is_usable[index]:
            skipped.append(SkippedImage(name, stored.get_error_message(index)))
        elif len(labels) > 1:
            skipped.append(SkippedImage(name, f"is labelled both {' and '.join(sorted(labels))}"))
            is_usable[index] = False
    require_usable_images(dataset.source, int(is_usable.sum()), skipped)
    keys = np.fromiter(
        (
            compute_digest(content_hash.decode(), sample.label, sample.make, sample.boxes, sample.crop)
            for content_hash, sample in zip(content_hashes, dataset.samples, strict=True)
        ),
        "S32",
    )
    order = np.lexsort((keys, hash_indices))
    return _UsableImages(list(dataset.samples), keys, stored, positions).select(order[is_usable[order]]), skipped


def _decode_hashes(hashes: np.ndarray) -> list[str]:
    return [digest.decode() for digest in hashes.tolist()]
