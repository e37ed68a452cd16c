"""Which of an image's objects a result about the whole image refers to."""

from collections.abc import Sequence

from mmr_dist.core.results import Prediction


def select_main_prediction[Result: Prediction](predictions: Sequence[Result]) -> Result | None:
    """Return the widest object of a frame, which is the one nearest the camera."""
    return max(predictions, key=lambda prediction: prediction.box.width, default=None)
