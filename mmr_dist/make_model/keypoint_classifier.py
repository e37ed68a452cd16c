"""The keypoint classifier: raw class scores from matching each class's selected keypoints in a crop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays, require_array
from mmr_dist.core.results import Rect
from mmr_dist.data.images import convert_to_grey
from mmr_dist.make_model.alignment import RegionContext
from mmr_dist.make_model.classifier import CropScores
from mmr_dist.make_model.descriptors import RAW_DIMENSIONS, DescriptorExtractor, pool_blocks
from mmr_dist.make_model.framing import GRID_STEP, extract_front
from mmr_dist.make_model.keypoints import MAX_DETECTED_KEYPOINTS, SIFT_DIMENSIONS, detect_keypoints
from mmr_dist.make_model.matching import KeypointSets, SearchConfig, match_areas
from mmr_dist.make_model.nearest import match_nearest
from mmr_dist.make_model.plates import normalize_masked_area
from mmr_dist.make_model.settings import Matcher
from mmr_dist.make_model.view_search import TemplateMatcher

# A match that needs a large scale change or rotation is more often a similar class than the true one.
_DEFORMATION_PENALTY = 5.5
RUNNER_UP_WEIGHT = 0.4
CONFIDENT_SCORE = 0.3  # an open-set score from which no other view is searched
COHORT_PRIOR_COUNT = 3  # shrinks the mean of a small cohort towards 0
MIN_COHORT_SCORE = -0.05  # a lower mean indicates no car at all, which must not raise the scores further
_APPEARANCE_STRIDE = 4  # grid steps
MAX_KEYPOINTS = 1_000_000

_FrameLength = Annotated[int, Field(ge=8 * GRID_STEP, le=512, multiple_of=GRID_STEP)]
_FrameCoordinate = Annotated[int, Field(ge=0, le=512)]


class _Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # Identifies the fixed parts of the descriptor and the pose search, on which the arrays depend.
    features: Literal["unsigned-rootsift-1"]
    frame: tuple[_FrameLength, _FrameLength]
    hidden: tuple[_FrameCoordinate, _FrameCoordinate, _FrameCoordinate, _FrameCoordinate]
    matcher: Matcher
    reach: float = Field(ge=0.02, le=0.3)
    align: bool = False


class MatchedPairs(NamedTuple):
    """Indices of selected keypoints, and their matched positions in a crop."""

    keypoint_indices: np.ndarray
    positions: np.ndarray  # (pairs, 2): x and y in grid steps
    similarity: np.ndarray


def create_search_config(matcher: Matcher, grid: tuple[int, int], reach: float) -> SearchConfig:
    if matcher == "posed-area":
        return SearchConfig.with_pose(grid, reach)._replace(deformation_penalty=_DEFORMATION_PENALTY)
    return SearchConfig.without_pose(grid, reach)


def add_open_set_scores(class_scores: np.ndarray) -> CropScores:
    """The open-set score of (crops, classes) scores is high if one class matches well and no second one does."""
    ordered = np.sort(class_scores, axis=-1)
    return CropScores(class_scores, ordered[:, -1] - RUNNER_UP_WEIGHT * np.maximum(ordered[:, -2], 0))


@dataclass(frozen=True)
class KeypointClassifier:
    extractor: DescriptorExtractor
    keypoints: KeypointSets  # one set per template: first one for each class, then the variants
    offsets: np.ndarray  # float32 (templates,): subtracted, so that a crop of another class scores about 0
    matcher: Matcher
    reach: float
    align: bool = False  # search other views of an uncertain region, and normalize the scores by their cohort
    # The class of each further template, such as a second generation under one label.
    variant_classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def class_count(self) -> int:
        return len(self.offsets) - len(self.variant_classes)

    @cached_property
    def template_classes(self) -> np.ndarray:
        return np.concatenate([np.arange(self.class_count), self.variant_classes])

    @cached_property
    def _template_matcher(self) -> TemplateMatcher:
        config = create_search_config(self.matcher, self.extractor.grid, self.reach)
        return TemplateMatcher(self.extractor, self.keypoints, self.offsets, config)

    @property
    def aspect(self) -> float:
        return self.extractor.size[0] / self.extractor.size[1]

    @property
    def masked_region(self) -> Rect | None:
        return normalize_masked_area(self.extractor.masked_area, self.extractor.size)

    def score_regions(self, image: np.ndarray, regions: Sequence[Rect]) -> CropScores:
        grey = _to_grey(image)
        return add_open_set_scores(np.array([self.score_classes(grey, region)[0] for region in regions]))

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray:
        dense = self.extractor.compute_dense_descriptors(extract_front(_to_grey(image), region).pixels)
        vector = pool_blocks(dense, _APPEARANCE_STRIDE).ravel()
        return vector / (np.linalg.norm(vector) + np.float32(1e-9))

    def score_classes(
        self, grey: np.ndarray, region: Rect, removed_classes: Sequence[int | None] = (None,)
    ) -> list[np.ndarray]:
        """Returns the region's (classes,) scores once for each of `removed_classes`, as if that class were absent."""
        crop, results = extract_front(grey, region).pixels, []
        if self.matcher == "nearest":
            templates = self.keypoints.set_indices[self.match_pairs(crop).keypoint_indices]
            template_scores = np.bincount(templates, minlength=len(self.offsets)) / MAX_DETECTED_KEYPOINTS
        else:
            dense = self.extractor.compute_dense_descriptors(crop)
            template_scores = self._template_matcher.score_templates(dense)
        for removed_class in removed_classes:
            remaining = np.where(self.template_classes != removed_class, template_scores, -np.inf)
            scores = self._reduce_to_classes(remaining)
            if self.align and add_open_set_scores(scores[None]).open_set_scores[0] < CONFIDENT_SCORE:
                context = RegionContext.from_region(grey, region, self.extractor.size)
                searched = self._template_matcher.search_views(context, dense, remaining)
                scores = context.score_gain * self._reduce_to_classes(searched)
            results.append(scores)
        return results

    def _reduce_to_classes(self, template_scores: np.ndarray) -> np.ndarray:
        scores = template_scores[: self.class_count].copy()
        np.maximum.at(scores, self.variant_classes, template_scores[self.class_count :])
        if not self.align:
            return scores
        # Noise and blur lower every class's score. The classes behind the best two measure by how much.
        cohort = np.sort(scores[np.isfinite(scores)])[:-2]
        return scores - max(cohort.sum() / (len(cohort) + COHORT_PRIOR_COUNT), MIN_COHORT_SCORE)

    def match_pairs(self, crop: np.ndarray) -> MatchedPairs:
        if self.matcher == "nearest":
            query = detect_keypoints(crop, self.extractor, with_sift=True)
            paired, selected = match_nearest(query.sift, self.keypoints.descriptors, self.keypoints.set_indices)
            return MatchedPairs(selected, query.positions[paired], np.ones(len(selected)))
        dense = self.extractor.compute_dense_descriptors(crop)
        similarity, positions = match_areas(dense, self.keypoints, self._template_matcher.config)
        return MatchedPairs(np.arange(len(positions)), positions, similarity)

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        extractor, keypoints = self.extractor, self.keypoints
        parameters = _Parameters(
            features="unsigned-rootsift-1",
            frame=extractor.size,
            hidden=extractor.masked_area,
            matcher=self.matcher,
            reach=self.reach,
            align=self.align,
        )
        arrays = {"mean": extractor.mean, "projection": extractor.projection, "offsets": self.offsets}
        arrays |= {"descriptors": keypoints.descriptors, "places": keypoints.positions, "starts": keypoints.starts}
        if len(self.variant_classes):
            arrays["variant_classes"] = self.variant_classes
        return arrays, parameters.model_dump(mode="json", exclude_defaults=True)

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any], class_count: int) -> Self:
        validated = _Parameters.model_validate(parameters)
        projection = require_array(arrays, "projection", np.float32, (RAW_DIMENSIONS, None), (-1e4, 1e4))
        if not 1 <= projection.shape[1] <= RAW_DIMENSIONS:
            raise InputError(f"the array 'projection' must have 1 to {RAW_DIMENSIONS} columns")
        mean = require_array(arrays, "mean", np.float32, (RAW_DIMENSIONS,), (-1, 1))
        extractor = DescriptorExtractor(validated.frame, validated.hidden, mean, projection)
        dimensions = SIFT_DIMENSIONS if validated.matcher == "nearest" else projection.shape[1]
        descriptors = require_array(arrays, "descriptors", np.float32, (None, dimensions), (-255, 255))
        positions = require_array(arrays, "places", np.float32, (len(descriptors), 2), (0, max(extractor.grid)))
        if (positions > np.subtract(extractor.grid, 1)).any():
            raise InputError("the array 'places' holds positions outside the frame")
        variant_classes = np.zeros(0, np.int64)
        if "variant_classes" in arrays:
            variant_classes = require_array(arrays, "variant_classes", np.int64, (None,), (0, class_count - 1))
        template_count = class_count + len(variant_classes)
        starts = require_array(arrays, "starts", np.int64, (template_count + 1,), (0, MAX_KEYPOINTS))
        if starts[0] != 0 or starts[-1] != len(positions) or (np.diff(starts) < 0).any():
            raise InputError("the array 'starts' does not rise from 0 to the number of keypoints")
        offsets = require_array(arrays, "offsets", np.float32, (template_count,), (-10, 10))
        if validated.align and validated.matcher != "posed-area":
            raise InputError(f"'align' needs the matcher 'posed-area', not '{validated.matcher}'")
        keypoints = KeypointSets(descriptors, positions, starts)
        return cls(extractor, keypoints, offsets, validated.matcher, validated.reach, validated.align, variant_classes)


def _to_grey(image: np.ndarray) -> np.ndarray:
    return convert_to_grey(image) if image.ndim == 3 else image
