"""Boosting settings. The defaults are Freund and Schapire's discrete AdaBoost on stumps."""

from typing import Literal

from pydantic import Field

from mmr_dist.core.settings import Settings

Criterion = Literal["error", "gini"]

MAX_DEPTH = 8  # a sample's leaf is a uint8


class BoostSettings(Settings):
    rounds: int = Field(default=128, ge=1, description="Trees to grow.")
    depth: int = Field(default=1, ge=1, le=MAX_DEPTH, description="Levels of splits in a tree; 1 is a stump.")
    leaves: Literal["discrete", "real"] = Field(
        default="discrete",
        description="Whether a tree's leaf values share one magnitude (`discrete`) or are confidence-rated (`real`).",
    )
    criterion: Criterion = Field(
        default="error", description="What a split minimises: the weight misclassified, or Gini impurity."
    )
    shrinkage: float = Field(default=1.0, gt=0, le=1, description="Learning rate: multiplies every leaf value.")
    smoothing: float = Field(
        default=1e-4, gt=0, le=1, description="Weight added to both classes in a leaf, to keep its value finite."
    )
    feature_fraction: float = Field(
        default=1.0, gt=0, le=1, description="Fraction of the features that is sampled for each tree."
    )
    search_samples: int = Field(
        default=0,
        ge=0,
        le=100_000_000,
        description="If above 0, each tree's splits are chosen on about this many samples at most: "
        "all high-weight samples and an unbiased sample of the rest. Leaf values use every sample.",
    )
    max_weight: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="Maximum normalized weight of one sample, which limits the influence of a wrong label.",
    )
