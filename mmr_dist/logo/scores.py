"""Conversion of an ensemble's decision values to a probability for each make."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.probabilities import sigmoid


@dataclass(frozen=True)
class LogoCalibration:
    sigmoids: np.ndarray  # float64 (classes, 2): slope and offset
    # A one-vs-rest sigmoid ignores that every other make scored lower, so it underestimates the top class.
    winner_odds: float = 1.0  # at least 1

    def __call__(self, decisions: np.ndarray) -> np.ndarray:
        """Map (n, estimators, classes) to (n, classes): mean probabilities, with the top class's odds scaled.

        A row sums to at most 1. It is not normalized to 1, so a logo of an unknown make can score low for all.
        """
        scores = sigmoid(decisions * self.sigmoids[:, 0] + self.sigmoids[:, 1]).mean(axis=1)
        scores /= np.maximum(1, scores.sum(axis=1, keepdims=True))
        winners = np.arange(len(scores)), scores.argmax(axis=1)
        best = scores[winners]
        scores[winners] *= self.winner_odds
        return np.minimum(1, scores / (1 + (self.winner_odds - 1) * best[:, None]))
