"""Training labels that validation suggests are wrong."""

from dataclasses import dataclass

from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Sample


@dataclass(frozen=True, slots=True)
class LabelError:
    sample: Sample
    box: Rect | None  # None for an image-level label
    label: str
    predicted: str | None  # None if the object resembles no class
