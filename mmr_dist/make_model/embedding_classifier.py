"""The classifier on pretrained embeddings, which recognizes a car from any direction."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.crops import crop_and_resize
from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.embedding.backbone import PATCH_SIZE, Backbone
from mmr_dist.embedding.head import EmbeddingHead
from mmr_dist.embedding.runtime import embed_image
from mmr_dist.make_model.classifier import CropScores
from mmr_dist.make_model.plates import normalize_masked_area

FEATURES_TAG: Final = "siglip-pooled-1"
MASK_VALUE = 128
BLANK_OPEN_SET_SCORE = -1.0  # the lowest cosine

MIN_CONTRAST = 3  # grey levels; a crop with less is blank
_BACKBONE_PREFIX = "backbone."

_Side = Annotated[int, Field(ge=PATCH_SIZE, le=512, multiple_of=PATCH_SIZE)]
_Edge = Annotated[int, Field(ge=0, le=512)]

_embedding_cache: ContextVar[dict[tuple[object, bytes], np.ndarray]] = ContextVar("embedding_cache")


def cache_embeddings() -> AbstractContextManager[object]:
    """Within this context the backbone runs once for each input, so describing a scored region costs nothing."""
    return _embedding_cache.set({})


class InputFrame(BaseModel):
    """How a region of an image becomes the network's input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: tuple[_Side, _Side]  # width and height
    masked_area: tuple[_Edge, _Edge, _Edge, _Edge] = (0, 0, 0, 0)  # the plate's left, top, right and bottom

    def extract_input(self, image: np.ndarray, region: Rect) -> np.ndarray:
        """Resize `region` of an RGB or grey image to `size`, as RGB, and paint over the plate."""
        # Reducing and enlarging are separate steps, because a wide crop needs both, with different filters.
        width, height = (max(1, min(limit, round(side))) for limit, side in zip(self.size, region[2:], strict=True))
        pixels = crop_and_resize(image, region, (width, height)).pixels
        pixels = cv2.resize(pixels, self.size, interpolation=cv2.INTER_CUBIC)
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        left, top, right, bottom = self.masked_area
        pixels[top:bottom, left:right] = MASK_VALUE
        return pixels

    def is_blank(self, pixels: np.ndarray) -> bool:
        """Whether the output of `extract_input` has one colour outside the masked area."""
        left, top, right, bottom = self.masked_area
        unmasked = pixels.copy()
        unmasked[top:bottom, left:right] = pixels[0, 0]
        return bool(np.ptp(unmasked.reshape(-1, 3).T.copy(), axis=1).max() < MIN_CONTRAST)


class _Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    features: Literal["siglip-pooled-1"]
    frame: InputFrame


@dataclass(frozen=True, eq=False)
class EmbeddingClassifier:
    """Implements CropClassifier."""

    frame: InputFrame
    backbone: Backbone
    head: EmbeddingHead

    @property
    def aspect(self) -> None:
        return None

    @property
    def masked_region(self) -> Rect | None:
        return normalize_masked_area(self.frame.masked_area, self.frame.size)

    def score_regions(self, image: np.ndarray, regions: Sequence[Rect]) -> CropScores:
        inputs = [self.frame.extract_input(image, region) for region in regions]
        embeddings = np.concatenate([self._embed_input(pixels) for pixels in inputs])
        class_scores, open_set_scores = self.head.score_embeddings(embeddings)
        open_set_scores[[self.frame.is_blank(pixels) for pixels in inputs]] = BLANK_OPEN_SET_SCORE
        return CropScores(class_scores.astype(np.float64), open_set_scores.astype(np.float64))

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray:
        """A unit vector whose cosine with another region's measures similarity of class."""
        embedding = self._embed_input(self.frame.extract_input(image, region))
        return self.head.projection.transform(embedding)[0]

    def _embed_input(self, pixels: np.ndarray) -> np.ndarray:
        cache, key = _embedding_cache.get({}), (self, pixels.tobytes())
        if key not in cache:
            cache[key] = embed_image(self.backbone, pixels).pooled
        return cache[key]

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays = {_BACKBONE_PREFIX + name: array for name, array in self.backbone.to_arrays().items()}
        parameters = _Parameters(features=FEATURES_TAG, frame=self.frame)
        return arrays | self.head.to_arrays(), parameters.model_dump(mode="json")

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any], class_count: int) -> Self:
        frame = _Parameters.model_validate(parameters).frame
        backbone = Backbone.from_arrays({name.removeprefix(_BACKBONE_PREFIX): array for name, array in arrays.items()})
        if np.greater(frame.size, backbone.max_input_size).any():
            raise InputError(f"the input size {frame.size} exceeds the backbone's {backbone.max_input_size}")
        return cls(frame, backbone, EmbeddingHead.from_arrays(arrays, backbone.channel_count, class_count))
