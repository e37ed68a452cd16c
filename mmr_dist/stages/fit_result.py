"""The result of a kind's `fit`. Fitting never publishes, so that one kind can reuse another."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from mmr_dist.core.model import Model
from mmr_dist.core.results import Prediction
from mmr_dist.data.dataset import Sample
from mmr_dist.evaluation.label_errors import LabelError


@dataclass(frozen=True)
class FitResult:
    model: Model
    # Predictions by a model that was fitted without that sample's group, in the original image's pixels.
    # A detector's include low-score candidates. Empty when the dataset is too small for a validation split.
    held_out: list[tuple[Sample, list[Prediction]]]
    method: str  # one sentence on how `held_out` was made
    facts: dict[str, Any] = field(default_factory=dict)  # JSON for the manifest: counts and chosen values
    notes: list[str] = field(default_factory=list)  # lines for the summary
    listings: dict[str, list[str]] = field(default_factory=dict)  # by title: ignored boxes, probable label errors
    diagnostics: dict[str, np.ndarray] = field(default_factory=dict)  # arrays for the report's plots
    label_errors: list[LabelError] = field(default_factory=list)  # most confident first; the report shows their images
    _: KW_ONLY
    is_provisional: bool = False  # a fallback was trained, so the next run trains again even if nothing has changed
    detector_held_out: list[tuple[Sample, list[Prediction]]] = field(default_factory=list)  # of a detector component
