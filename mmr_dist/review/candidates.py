"""The prediction and the appearance vector of each unlabelled image."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.main_object import select_main_prediction
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.log import LogRow
from mmr_dist.inference.batch import FilePredictor
from mmr_dist.make_model.embedding_classifier import cache_embeddings


class _DescribingModel(Protocol):
    """What the models of the classification kinds add to `Model`."""

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray: ...


class ReviewCandidate(NamedTuple):
    row: LogRow
    prediction: Prediction  # of the main object; its ranking has the best two labels
    appearance: np.ndarray  # float16, comparable by cosine similarity

    @property
    def margin(self) -> float:
        """The best score's lead over the second best."""
        ranking = self.prediction.ranking or ()
        return self.prediction.score - (ranking[1].score if len(ranking) > 1 else 0)


class SkippedRow(NamedTuple):
    row: LogRow
    reason: str


@dataclass(frozen=True)
class CandidateExtractor:
    predictor: FilePredictor

    def extract_candidate(self, row: LogRow) -> ReviewCandidate | SkippedRow:
        with cache_embeddings():
            return self._predict_and_describe(row)

    def _predict_and_describe(self, row: LogRow) -> ReviewCandidate | SkippedRow:
        try:
            rgb, predictions = self.predictor.predict_row(row)
        except (InputError, OSError) as error:
            return SkippedRow(row, str(error))
        main = select_main_prediction(predictions)
        if main is None:
            return SkippedRow(row, "No car was found.")
        appearance = cast(_DescribingModel, self.predictor.bundle.model).describe_region(rgb, main.box)
        prediction = Prediction(main.box, main.score, main.label, (main.ranking or ())[:2])
        return ReviewCandidate(row, prediction, appearance.astype(np.float16))
