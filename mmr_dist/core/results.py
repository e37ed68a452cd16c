"""Prediction result types."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Rect(NamedTuple):
    """Pixels of the upright image, from its top-left corner, 0-based. It may reach outside the image."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True, slots=True)
class RankedLabel:
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Prediction:
    """One object in an image. Scores lie in [0, 1], and `label` is None when the class is unknown."""

    box: Rect
    score: float
    label: str | None
    ranking: tuple[RankedLabel, ...] | None = None  # best first; a detector has none

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "box": [round(float(coordinate), 2) for coordinate in self.box],
            "score": float(self.score),
            "label": self.label,
        }
        if self.ranking is not None:
            fields["ranking"] = [{"label": entry.label, "score": float(entry.score)} for entry in self.ranking]
        return fields


@dataclass(frozen=True, slots=True)
class VehiclePrediction(Prediction):
    make: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {**Prediction.to_json(self), "make": self.make}
