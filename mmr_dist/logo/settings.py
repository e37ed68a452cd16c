"""The logo classifier's settings, and the study's values for them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from mmr_dist.core.calibration import MAX_ERROR_RATE
from mmr_dist.svm.settings import SvmSettings

InputName = Literal["multiscale", "equalized", "orientations", "pixels"]
Scaling = Literal["together", "each"]
MAX_VIEWS = 13


class LogoSettings(SvmSettings):
    input: InputName = Field(
        "multiscale",
        description="What 2DPCA reads: `orientations` (maps of edges and ridges), `equalized` (the same after "
        "histogram equalization), `multiscale` (`equalized` at two scales) or `pixels` (grey, 32 x 32).",
    )
    components: int = Field(18, ge=1, le=64, description="2DPCA axes kept of the image matrix's columns.")
    row_components: int = Field(
        28, ge=0, le=64, description="2DPCA axes kept of its rows. 0 leaves the rows as they are."
    )
    scaling: Scaling = Field(
        "together",
        description="`each` scales every feature to [0, 1]. `together` scales all by one factor, "
        "so that the mean squared distance between training rows is 1.",
    )
    whitening: bool = Field(True, description="Apply PCA and within-class whitening to the scaled features.")
    whitened_features: int = Field(144, ge=1, le=4096, description="PCA axes that `whitening` keeps.")
    copies: int = Field(7, ge=0, le=64, description="Jittered copies of each training image.")
    jitter: float = Field(0.75, ge=0, le=2, description="Scales the copies' zoom, rotation, skew and shift.")
    oversampling: int = Field(
        4, ge=1, le=16, description="A rare make gets up to this many times more samples, to match the commonest make."
    )
    photometric: bool = Field(True, description="Vary the copies' gamma, glare, blur and polarity.")
    decoys: int = Field(
        1,
        ge=0,
        le=8,
        description="Pairs of synthetic negatives per training image, one rotated and one magnified.",
    )
    copy_rows: int = Field(
        8000, ge=100, le=200_000, description="Jittered copies are added only until there are this many rows."
    )
    views: int = Field(
        MAX_VIEWS,
        ge=1,
        le=MAX_VIEWS,
        description="Test-time augmentations of a query. Each SVM takes its maximum over them.",
    )
    grid_folds: int = Field(10, ge=2, le=20, description="Folds of the grid search.")
    grid_rows: int = Field(2000, ge=100, le=20_000, description="Past this many rows, the grid searches a subsample.")
    folds: int = Field(5, ge=2, le=20, description="Folds for the reported accuracy and for calibration.")
    held_out_images: int = Field(3000, ge=100, le=100_000, description="The most images that those folds score.")
    max_images: int = Field(50_000, ge=20, description="Past this many logos, the commonest makes are subsampled.")
    known_rejected: float = Field(
        0.04, ge=0, le=0.5, description="The fraction of known makes' held-out logos that open-set rejection may cost."
    )
    max_error_rate: float = Field(
        MAX_ERROR_RATE,
        gt=0,
        le=1,
        description="The fraction of logos that may get a wrong make. It takes precedence over `known_rejected`.",
    )

    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "input": "pixels",
            "components": 8,
            "row_components": 0,
            "scaling": "each",
            "whitening": False,
            "copies": 0,
            "oversampling": 1,
            "photometric": False,
            "decoys": 0,
            "views": 1,
            "costs": tuple(2.0**power for power in range(7)),
            "gammas": tuple(2.0**power for power in range(-7, -1)),
        }
    }
