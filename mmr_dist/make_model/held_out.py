"""Out-of-fold scores, in memory that is independent of the class count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.make_model.classifier import CropScores

_TOP_K = 32

type Rows = np.ndarray | slice


@dataclass(frozen=True)
class TopScores:
    """Each crop's best classes, best first. The softmax of the other classes is taken as 0."""

    classes: np.ndarray  # int16 (crops, k)
    scores: np.ndarray  # float32 (crops, k)
    open_set_scores: np.ndarray  # float64 (crops,)

    @classmethod
    def from_dense(cls, dense: CropScores) -> Self:
        classes = np.argsort(-dense.class_scores, axis=1, kind="stable")[:, :_TOP_K]
        scores = np.take_along_axis(dense.class_scores, classes, axis=1)
        return cls(classes.astype(np.int16), scores.astype(np.float32), dense.open_set_scores.astype(np.float64))

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True)))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.classes[rows], self.scores[rows], self.open_set_scores[rows])

    def to_dense(self, class_count: int) -> CropScores:
        """Allocates (crops, class_count) float64, so select a bounded number of rows first."""
        class_scores = np.full((len(self.classes), class_count), -np.inf)
        np.put_along_axis(class_scores, self.classes, self.scores, axis=1)
        return CropScores(class_scores, self.open_set_scores)


@dataclass(frozen=True)
class HeldOutScores:
    """Scores of training crops, each by a classifier that was fitted without the crop's fold."""

    indices: np.ndarray  # in the training crops
    targets: np.ndarray  # class indices
    known: TopScores
    open_set: TopScores  # of the same crops with their target class removed, which simulates an unknown class

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([block.indices for block in blocks]),
            np.concatenate([block.targets for block in blocks]),
            TopScores.concatenate([block.known for block in blocks]),
            TopScores.concatenate([block.open_set for block in blocks]),
        )

    @classmethod
    def from_arrays(cls, indices: np.ndarray, targets: np.ndarray, arrays: Arrays) -> Self:
        """The inverse of `pack_scores`."""
        names = ("classes", "scores", "open_set_scores")
        known, open_set = (TopScores(*(arrays[f"{side}.{name}"] for name in names)) for side in ("known", "open_set"))
        return cls(indices, targets, known, open_set)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.indices[rows], self.targets[rows], self.known[rows], self.open_set[rows])

    @property
    def is_right(self) -> np.ndarray:
        """Whether the best class is the target."""
        return self.known.classes[:, 0] == self.targets

    @property
    def target_columns(self) -> np.ndarray:
        """The target's column in `known`, or -1."""
        is_target = self.known.classes == self.targets[:, None]
        return np.where(is_target.any(axis=1), is_target.argmax(axis=1), -1)


def pack_scores(known: CropScores, open_set: CropScores) -> dict[str, np.ndarray]:
    """Return the arrays that a scoring task stores, for `HeldOutScores.from_arrays`."""
    return {
        f"{side}.{name}": array
        for side, dense in (("known", known), ("open_set", open_set))
        for name, array in vars(TopScores.from_dense(dense)).items()
    }


def mask_true_class(class_scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the (crops, classes) scores with -inf at each crop's target."""
    return np.where(np.arange(class_scores.shape[1]) == targets[:, None], -np.inf, class_scores)
