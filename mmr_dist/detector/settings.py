"""Detector training settings."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from mmr_dist.core.settings import Settings
from mmr_dist.detector.window import ChannelKind


class DetectorSettings(Settings):
    label: str | None = Field(None, description="The label of the boxes to learn. Without it, all are one class.")
    negatives: int = Field(20_000, ge=20, le=10_000_000, description="Negative windows in the last stage.")
    filters: int = Field(10_000, ge=8, le=1_000_000, description="Filters that the last stage chooses from.")
    rounds: int = Field(768, ge=1, le=8192, description="Trees in the last stage, which is the detector.")
    positives: int = Field(
        6000, ge=20, le=1_000_000, description="Positive windows: jittered copies of the boxes, or a sample of them."
    )

    channels: ChannelKind = Field(
        "gradients",
        description="What the filters read: `gradients` (brightness, gradient magnitude and orientation) or "
        "`derivatives` (HSV planes, their Sobel derivatives, and the squares and variances of those).",
    )
    colour: bool = Field(True, description="Use colour, if both the objects and their surroundings have any.")
    grey_share: float = Field(
        0.25,
        ge=0,
        le=0.9,
        description="The fraction of windows that a colour detector sees in grey, so that it also works in infrared "
        "images, and grey backgrounds do not teach it that grey means negative.",
    )
    shapes: Literal["free", "fixed"] = Field(
        "free", description="Filters of any size (`free`), or the whole window, strips and squares (`fixed`)."
    )
    window_cells: int = Field(
        160, ge=16, le=1024, description="The most cells that cover an object. A cell of `derivatives` is a pixel."
    )
    context: float = Field(1.0, ge=0, le=4, description="Cells of surroundings on each side of a box.")
    min_search_size: int | None = Field(
        None,
        ge=8,
        description="Search for objects down to this width in pixels, even if the training boxes are all larger.",
    )
    shape_tolerance: float = Field(
        1.8, ge=1.05, le=100, description="A box whose aspect is this many times off the window's is ignored."
    )

    jitter: bool = Field(True, description="Augment the positives: shift, scale, rotation, lighting, occlusion.")
    mirror: bool = Field(True, description="Train on mirror images too. Turn off to tell left from right.")
    max_roll: float = Field(
        0, ge=0, le=45, description="Augmentation: rotate training images by up to this many degrees either way."
    )
    max_perspective: float = Field(
        0, ge=0, le=0.5, description="Augmentation: foreshorten one side of a training image by up to this fraction."
    )
    degraded_fraction: float = Field(
        0,
        ge=0,
        le=1,
        description="Augmentation: the fraction of training images that is blurred, and that is darkened.",
    )
    mining_passes: int = Field(3, ge=0, le=8, description="Hard negative mining passes, one after each early stage.")
    mining_budget: float = Field(
        40, gt=0, le=1e6, description="Millions of windows that one search may scan; four times that for large photos."
    )

    depth: int = Field(2, ge=1, le=5, description="Depth of each tree; 1 is a stump.")
    boosting: Literal["real", "discrete"] = Field("real", description="Confidence-rated or discrete AdaBoost.")
    shrinkage: float = Field(0.3, gt=0, le=1, description="Learning rate: multiplies every leaf value.")
    filter_fraction: float = Field(
        0.04, gt=0, le=1, description="The fraction of the filters that each tree sees, or 256 if that is more."
    )
    search_windows: int = Field(
        2500,
        ge=0,
        description="Choose splits on this many windows: those of high weight, and a sample of the rest. 0 is all.",
    )
    working_set: int = Field(
        20_000,
        ge=0,
        description="With over 2.5 times this many negatives, boost on a weighted sample of this size, which is "
        "redrawn as the scores change. 0 always boosts on all.",
    )
    max_weight: float = Field(
        0.005, gt=0, le=1, description="The most weight that one window may carry, which bounds a wrong label's harm."
    )
    shards: int = Field(0, ge=0, le=4096, description="Feature shards for boosting; 0 chooses automatically.")

    rejection: float = Field(
        1.0, gt=0, le=1000, description="A window is rejected once its score is this far below zero. Less is faster."
    )
    scales_per_octave: int = Field(6, ge=1, le=16, description="Sizes that are scanned for each doubling.")
    exact_every: int = Field(
        3,
        ge=1,
        le=8,
        description="Compute the channels at every n-th size, at least once an octave; resample the rest.",
    )
    overhang: float = Field(0.2, ge=0, le=0.5, description="The fraction of an object that may lie outside the image.")
    size_penalty: float = Field(
        0,
        ge=0,
        le=100,
        description="Lower the decision score of a window that is narrower than the median training box by this times "
        "the log of their ratio, so that an object outranks its parts.",
    )
    recall_weight: float = Field(
        1, ge=0.1, le=10, description="The threshold maximizes the F-score with this beta. Above 1 favours recall."
    )
    fit_boxes: bool = Field(True, description="Refine each detection with bounding-box regression.")

    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "positives": 6000,
            "negatives": 10_000,
            "filters": 2000,
            "rounds": 20,
            "channels": "derivatives",
            "colour": False,
            "grey_share": 0,
            "shapes": "fixed",
            "window_cells": 22 * 36,
            "context": 0,
            "jitter": False,
            "mirror": False,
            "max_roll": 0,
            "max_perspective": 0,
            "degraded_fraction": 0,
            "min_search_size": None,
            "mining_passes": 0,
            "depth": 1,
            "boosting": "discrete",
            "shrinkage": 1,
            "filter_fraction": 1,
            "search_windows": 0,
            "working_set": 0,
            "max_weight": 1,
            "rejection": 1000,
            "scales_per_octave": 4,
            "exact_every": 1,
            "overhang": 0,
            "size_penalty": 0,
            "recall_weight": 1,
            "fit_boxes": False,
        }
    }
