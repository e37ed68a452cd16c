"""The interface of make-model's classifiers: crops in, class scores and an open-set score out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect


class CropScores(NamedTuple):
    """Uncalibrated scores, in units of the classifier's choice."""

    class_scores: np.ndarray  # (crops, classes): logits up to a temperature; -inf excludes a class
    open_set_scores: np.ndarray  # (crops,): higher for a known class, and typically positive for one


class CropClassifier(Protocol):
    """Plain arrays and JSON parameters. Safe to call from several threads."""

    @property
    def aspect(self) -> float | None:
        """The width over height of the crops that it expects, or None if it takes any shape."""

    @property
    def masked_region(self) -> Rect | None:
        """The area that it ignores in every crop (the plate and a margin), in fractions of the crop's size."""

    def score_regions(self, image: np.ndarray, regions: Sequence[Rect]) -> CropScores:
        """Score one or more regions of a uint8 RGB or grey image."""

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray:
        """Return a float32 appearance vector of unit length, for clustering crops of unknown classes."""

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and parameters. The parameter `features` identifies the class and its fixed algorithm."""

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any], class_count: int) -> Self:
        """Rebuild from untrusted state. Raises InputError or pydantic's ValidationError."""
