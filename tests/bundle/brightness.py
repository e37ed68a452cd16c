"""The smallest model that follows the protocol, for tests of what carries models and not of models."""

import numpy as np
import pytest
from pydantic import BaseModel

from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import KINDS, ModelKind
from mmr_dist.core.model import require_array
from mmr_dist.core.results import Prediction, RankedLabel, Rect


class Parameters(BaseModel):
    labels: tuple[str, ...]


class Brightness:
    """Labels an image with the nearest of a few grey levels."""

    kind = "brightness"

    def __init__(self, labels=("dark", "light"), levels=(0, 255)):
        self.labels = tuple(labels)
        self.levels = np.asarray(levels, np.float32)

    def to_state(self):
        return {"levels": self.levels}, {"labels": self.labels}

    @classmethod
    def from_state(cls, arrays, parameters):
        labels = Parameters.model_validate(parameters).labels
        return cls(labels, require_array(arrays, "levels", np.float32, (len(labels),), (0, 255)))

    def predict(self, rgb, *, min_score=None, min_size=None, plate=None):
        if plate is not None:
            raise InputError("A plate needs a vehicle bundle.")
        scores = 1 - abs(self.levels - rgb.mean()) / 255
        ranking = tuple(RankedLabel(self.labels[index], float(scores[index])) for index in np.argsort(-scores))
        label = ranking[0].label if ranking[0].score >= (min_score or 0) else None
        return [Prediction(Rect(0, 0, rgb.shape[1], rgb.shape[0]), ranking[0].score, label, ranking)]


BRIGHTNESS_KIND = ModelKind(task="classification", model=f"{__name__}:Brightness", settings="", trainer="", plots="")


@pytest.fixture(autouse=True)
def brightness_kind(monkeypatch):
    monkeypatch.setitem(KINDS, "brightness", BRIGHTNESS_KIND)
