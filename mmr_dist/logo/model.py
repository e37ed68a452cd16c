"""The fitted logo classifier: predictor, calibration and open-set rejection threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.crops import get_image_rect
from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays, require_array
from mmr_dist.core.results import Prediction, RankedLabel, Rect
from mmr_dist.data.images import convert_to_grey
from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.predictor import LogoPredictor, MatrixProjection
from mmr_dist.logo.scores import LogoCalibration
from mmr_dist.logo.settings import InputName
from mmr_dist.logo.transforms import crop_square
from mmr_dist.svm.predictor import VALUE_RANGE, SvmEnsemble

MAX_MAKES = 256
_MAX_VIEWS = 64


class _LogoParameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    labels: list[str] = Field(min_length=2, max_length=MAX_MAKES)
    input: InputName
    gamma: float = Field(gt=0, le=1e5)
    winner_odds: float = Field(ge=1, le=1e6)
    min_score: float = Field(ge=0, le=1)


@dataclass(frozen=True)
class LogoClassifier:
    kind: ClassVar[str] = "logo"

    labels: tuple[str, ...]
    predictor: LogoPredictor
    calibration: LogoCalibration
    min_score: float

    def predict(
        self, rgb: np.ndarray, *, min_score: float | None = None, min_size: int | None = None, plate: Rect | None = None
    ) -> list[Prediction]:
        if min_size is not None or plate is not None:
            option = "a plate" if min_size is None else "a minimum size"
            raise InputError(f"A logo model classifies the whole image, so it cannot use {option}. Leave it out.")
        return self.predict_batch([rgb], min_score=min_score)

    def predict_batch(self, images: Sequence[np.ndarray], *, min_score: float | None = None) -> list[Prediction]:
        """Return one prediction per image. A batch shares its matrix products, so it is faster than a loop."""
        scored = zip(images, self.scores(images), strict=True)
        return [self.create_prediction(scores, get_image_rect(image), min_score) for image, scores in scored]

    def scores(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(images, labels) probabilities for uint8 RGB or grey images of any size. A blank image's are all 0."""
        crop_size = MATRIX_EXTRACTORS[self.predictor.input].crop_size
        crops = np.empty((len(images), crop_size, crop_size), np.uint8)
        for crop, image in zip(crops, images, strict=True):
            crop[:] = crop_square(convert_to_grey(image), get_image_rect(image), crop_size).pixels
        return self.calibration(self.predictor.score_crops(crops))

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray:
        """Return an appearance vector of `region`, for clustering."""
        crop = crop_square(convert_to_grey(image), region, MATRIX_EXTRACTORS[self.predictor.input].crop_size)
        return self.predictor.extract_features(crop.pixels[None]).mean(axis=0)

    def create_prediction(self, scores: np.ndarray, box: Rect, min_score: float | None = None) -> Prediction:
        """Convert one row of `scores` to a prediction."""
        order = np.argsort(-scores, kind="stable")
        ranking = tuple(RankedLabel(self.labels[index], float(scores[index])) for index in order)
        best = ranking[0]
        is_known = best.score > 0 and best.score >= (self.min_score if min_score is None else min_score)
        return Prediction(box, best.score, best.label if is_known else None, ranking)

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        predictor = self.predictor
        arrays = predictor.projection.to_arrays() | {
            "views": predictor.views,
            **predictor.ensemble.to_arrays(),
            "sigmoids": self.calibration.sigmoids,
        }
        if predictor.view_penalties.any():
            arrays["view_penalties"] = predictor.view_penalties
        parameters = _LogoParameters(
            labels=list(self.labels),
            input=predictor.input,
            gamma=predictor.ensemble.gamma,
            winner_odds=self.calibration.winner_odds,
            min_score=self.min_score,
        )
        return arrays, parameters.model_dump()

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any]) -> Self:
        validated = _LogoParameters.model_validate(parameters)
        class_count = len(validated.labels)
        if len(set(validated.labels)) < class_count:
            raise InputError("a label is listed twice")
        projection = _load_projection(arrays, *MATRIX_EXTRACTORS[validated.input].shape)
        views = require_array(arrays, "views", np.float32, (None, 2, 3), (-4, 4))
        ensemble = SvmEnsemble.from_arrays(arrays, validated.gamma, projection.feature_count, class_count)
        sigmoids = require_array(arrays, "sigmoids", np.float64, (class_count, 2), VALUE_RANGE)
        _check_length("views", len(views), _MAX_VIEWS)
        view_penalties = np.zeros(len(views), np.float32)
        if "view_penalties" in arrays:
            view_penalties = require_array(arrays, "view_penalties", np.float32, (len(views),), VALUE_RANGE)
        predictor = LogoPredictor(validated.input, views, projection, ensemble, view_penalties)
        return cls(
            tuple(validated.labels), predictor, LogoCalibration(sigmoids, validated.winner_odds), validated.min_score
        )


def _load_projection(arrays: Arrays, rows: int, columns: int) -> MatrixProjection:
    row_axes = require_array(arrays, "row_axes", np.float32, (None, rows), (-1.01, 1.01))
    column_axes = require_array(arrays, "column_axes", np.float32, (columns, None), (-1.01, 1.01))
    _check_length("row_axes", len(row_axes), rows)
    _check_length("column_axes", column_axes.shape[1], columns)
    features = len(row_axes) * column_axes.shape[1]
    origin, scale = (require_array(arrays, name, np.float32, (features,), VALUE_RANGE) for name in ("origin", "scale"))
    whitening = None
    if "whitening" in arrays:
        whitening = require_array(arrays, "whitening", np.float32, (features, None), VALUE_RANGE)
        _check_length("whitening", whitening.shape[1], features)
    return MatrixProjection(row_axes, column_axes, origin, scale, whitening)


def _check_length(name: str, length: int, max_length: int) -> None:
    if not 1 <= length <= max_length:
        raise InputError(f"the array '{name}' has {length} entries, not 1 to {max_length}")
