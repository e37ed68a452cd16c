"""Settings of an SVM ensemble and its grid search."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from mmr_dist.core.settings import Settings

GridValues = Annotated[
    tuple[Annotated[float, Field(ge=1e-6, le=1e5)], ...],
    Field(min_length=1, max_length=32),
    BeforeValidator(lambda value: [value] if isinstance(value, int | float) else value),
    AfterValidator(lambda values: tuple(sorted(set(values)))),
]


class SvmSettings(Settings):
    ensemble: Literal["bagging", "single", "k-means", "under-sampling"] = Field(
        "bagging",
        description="`bagging`, `single` (one SVM per class), `k-means` (one for each cluster of its negatives) or "
        "`under-sampling` (one for each random fraction of its negatives).",
    )
    members: int = Field(10, ge=1, le=50, description="Bags, or under-sampled sets.")
    bag_share: float = Field(0.8, gt=0, le=1, description="Size of a bootstrap bag, as a fraction of the samples.")
    negative_share: float = Field(0.85, gt=0, le=1, description="Fraction of the negatives in an under-sampled set.")
    clusters: int = Field(3, ge=1, le=50, description="Clusters of negatives for `k-means`.")
    svm_rows: int = Field(
        6000, ge=100, le=20_000, description="Maximum samples per SVM. Its kernel takes 4 bytes per pair."
    )
    costs: GridValues = Field((2.0, 8.0, 32.0), description="Values of C to try. Each class gets its own.")
    gammas: GridValues = Field((3.0, 4.0), description="Values of the RBF kernel's gamma to try.")
