"""Maps raw class scores to probabilities and to the open-set decision."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.probabilities import sigmoid, softmax


class ScoreCalibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    sharpness: float = Field(gt=0, le=1e6)  # inverse temperature of the softmax over raw scores
    slope: float = Field(gt=0, le=1e6)  # of the log-odds of a known class, per unit of open-set score
    midpoint: float = Field(ge=-1e6, le=1e6)  # the open-set score at which the log-odds are 0
    threshold: float = Field(ge=-1e6, le=1e6)  # a lower open-set score is unknown
    # A lower probability of the best class is unknown too. Absent from 0.1.0 bundles.
    min_score: float = Field(0, ge=0, le=2, exclude_if=lambda value: not value)

    def compute_closed_set_probabilities(self, class_scores: np.ndarray) -> np.ndarray:
        """Return the (..., classes) probabilities, given that the crop is of a known class."""
        return softmax(self.sharpness * class_scores)

    def compute_known_probability(self, open_set_scores: np.ndarray) -> np.ndarray:
        """Return the probability that each crop is of a known class."""
        return sigmoid(self.slope * (open_set_scores - self.midpoint))

    def decide(self, class_scores: np.ndarray, open_set_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each crop's best class, and whether both thresholds accept it."""
        closed_set = self.compute_closed_set_probabilities(class_scores.astype(np.float64)).max(axis=-1)
        best_scores = closed_set * self.compute_known_probability(open_set_scores)
        return best_scores, (open_set_scores >= self.threshold) & (best_scores >= self.min_score)
