"""Settings of the make-and-model recogniser."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from mmr_dist.boosting.entropy import BinScale
from mmr_dist.core.calibration import MAX_ERROR_RATE
from mmr_dist.core.settings import Settings
from mmr_dist.embedding.settings import EmbeddingSettings

Matcher = Literal["posed-area", "area", "nearest"]


class Proportions(Settings):
    """Where the front lies around its plate, in plate widths from the plate's centre."""

    side: float = Field(1.4, ge=0.6, le=10, description="The front's extent to each side, in plate widths.")
    above: float = Field(0.7, ge=0.2, le=10, description="The front's extent above the plate's centre, in its widths.")
    below: float = Field(0.4, ge=0, le=10, description="The front's extent below the plate's centre, in its widths.")

    @property
    def aspect(self) -> float:
        return 2 * self.side / (self.above + self.below)


class MakeModelSettings(Settings):
    features: Literal["auto", "keypoints", "embeddings"] = Field(
        "auto", description="The classifier. `auto` keeps keypoints unless embeddings are better in cross-validation."
    )
    embedding: EmbeddingSettings = Field(EmbeddingSettings(), description="The embedding classifier.")
    boxes: Literal["fronts", "plates"] | None = Field(
        None,
        description="What the boxes in photos mark. Unset means fronts, but boxes that look like plates are refused.",
    )
    plate: Proportions = Field(Proportions(), description="How a front is cut from its plate.")
    hide_plate: Literal["found", "proportions", "never"] = Field(
        "found",
        description="Which area of every front is ignored: where the training plates lie, where `plate` says, or none.",
    )
    keep: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The fraction of each model's pooled keypoints to keep. Unset keeps `keypoints_per_model` of them.",
    )
    keypoints_per_model: int = Field(128, ge=1, le=10_000, description="How many are kept while `keep` is unset.")
    selection: Literal["lowest-entropy", "highest-entropy", "random"] = Field(
        "lowest-entropy", description="Which keypoints are kept. The last two are for comparison."
    )
    spread: bool = Field(True, description="Pass over a keypoint that repeats the ones already kept.")
    rounds: int = Field(30, ge=1, le=2000, description="AdaBoost rounds for each model.")
    bins: int = Field(500, ge=2, le=5000, description="Bins of the histogram that a weight's entropy is taken over.")
    bin_scale: BinScale = Field(
        "mean",
        description="`mean` makes a bin four mean weights wide. With `largest`, the bins end at the largest.",
    )
    matcher: Matcher = Field(
        "posed-area",
        description="Match in an area around each keypoint, after finding the front's pose or without, or by Lowe's "
        "nearest neighbour among detected keypoints.",
    )
    reach: float = Field(
        0.12, ge=0.02, le=0.3, description="How far a front may lie from its usual position, as a fraction of its size."
    )
    align: bool = Field(
        True, description="With `posed-area`, undo roll, perspective and low exposure when a match is uncertain."
    )
    variants: bool = Field(True, description="Learn a model's distinct looks, such as two generations, separately.")
    whiten: bool = Field(True, description="Decorrelate the area matchers' descriptors, and shorten them by a third.")
    refine: bool = Field(
        True, description="Replace each kept descriptor by the mean of its matches, less that in other models."
    )
    images_per_model: int = Field(
        128,
        ge=1,
        le=500,
        description="The most images that a model's keypoints are learned from. Others only validate.",
    )
    held_out_images: int = Field(
        3000,
        ge=10,
        description="Keypoints validate on this many images, or `images_per_model` per model if that is more.",
    )
    pooled_images: int = Field(12, ge=1, le=200, description="The most of those whose keypoints are pooled.")
    folds: int = Field(5, ge=2, le=10, description="Folds for the held-out figures, the scores and the threshold.")
    max_error_rate: float = Field(
        MAX_ERROR_RATE,
        ge=0,
        le=1,
        description="The largest fraction of held-out cars that may be named wrongly. Less certain ones are unknown.",
    )
    false_unknown: float = Field(
        0.03,
        ge=0,
        le=0.5,
        description="The largest fraction of held-out cars, suspect labels aside, that the open-set threshold rejects.",
    )

    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "features": "keypoints",
            "keep": 0.25,
            "rounds": 200,
            "bin_scale": "largest",
            "spread": False,
            "matcher": "area",
            "align": False,
            "variants": False,
            "images_per_model": 32,
            "whiten": False,
            "refine": False,
            "pooled_images": 32,
        }
    }

    def count_selected(self, pooled_count: int) -> int:
        """Returns how many of a class's `pooled_count` keypoints are selected."""
        return min(pooled_count, max(1, round(self.keep * pooled_count)) if self.keep else self.keypoints_per_model)
