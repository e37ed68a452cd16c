"""Data leakage: test images that also occur in the training data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.model import require_array
from mmr_dist.data.dataset import Sample
from mmr_dist.data.deduplication.similarity import SimilarityIndex
from mmr_dist.data.deduplication.thumbnails import OBJECT, SCENE, THUMBNAIL_SHAPE, THUMBNAIL_SIZE, Thumbnails
from mmr_dist.data.labels import get_group_key


@dataclass(frozen=True)
class ImageFingerprints:
    """Hashes and thumbnails that identify a data set's images, without file names or CSV values."""

    content_hashes: np.ndarray  # int64 (images,): a hash of each file
    thumbnails: Thumbnails  # uint8 (images, 2, 32, 32), possibly on disk
    groups: np.ndarray  # int64 (rows, 2): an image's index, and a hash of one of its `group` values

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], content_hashes: Sequence[str], thumbnails: Thumbnails) -> Self:
        groups = [
            (index, _hash_text(get_group_key(group))) for index, sample in enumerate(samples) for group in sample.groups
        ]
        return cls(
            np.array([_hash_text(content_hash) for content_hash in content_hashes], np.int64),
            thumbnails,
            np.array(groups, np.int64).reshape(-1, 2),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Serialize for a bundle. `objects` has no rows when no image has a box."""
        thumbnails = np.asarray(self.thumbnails, np.uint8).reshape(-1, *THUMBNAIL_SHAPE)
        objects = thumbnails[:, OBJECT]
        return {
            "contents": self.content_hashes,
            "scenes": thumbnails[:, SCENE].copy(),
            "objects": (objects if objects.any() else objects[:0]).copy(),
            "groups": self.groups,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        content_hashes = require_array(arrays, "contents", np.int64, (None,))
        scenes = require_array(arrays, "scenes", np.uint8, (len(content_hashes), THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        objects = require_array(arrays, "objects", np.uint8, (None, THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        groups = require_array(arrays, "groups", np.int64, (None, 2))
        if len(objects) not in (0, len(scenes)) or not np.isin(groups[:, 0], np.arange(len(scenes))).all():
            raise InputError("the arrays 'objects' and 'groups' are inconsistent with the array 'scenes'")
        return cls(
            content_hashes, np.stack([scenes, objects if len(objects) else np.zeros_like(scenes)], axis=1), groups
        )


class LeakageMatch(NamedTuple):
    training_index: int
    reason: Literal["same file", "near-copy", "same group"]


def find_leakage(training: ImageFingerprints, test: ImageFingerprints) -> dict[int, LeakageMatch]:
    """Map the index of each leaked `test` image to its `training` image and the strongest reason."""
    training_count = len(training.content_hashes)
    if not training_count or not len(test.content_hashes):
        return {}
    by_group = {group: index for index, group in training.groups.tolist()}
    matches = {
        index: LeakageMatch(by_group[group], "same group") for index, group in test.groups.tolist() if group in by_group
    }

    indices = np.arange(training_count + len(test.content_hashes))
    similarity_index = SimilarityIndex.from_thumbnails(chain(training.thumbnails, test.thumbnails), len(indices))
    pairs = similarity_index.find_candidate_pairs(indices[training_count:], indices[:training_count], indices)
    matches |= {
        duplicate - training_count: LeakageMatch(index, "near-copy")
        for index, duplicate in pairs[similarity_index.compare_pairs(pairs).is_duplicate].tolist()
    }

    by_content = {content_hash: index for index, content_hash in enumerate(training.content_hashes.tolist())}
    for index, content_hash in enumerate(test.content_hashes.tolist()):
        if content_hash in by_content:
            matches[index] = LeakageMatch(by_content[content_hash], "same file")
    return dict(sorted(matches.items()))


def _hash_text(text: str) -> int:
    return int(compute_digest(text)[:15], 16)
