"""Settings of the vehicle pipeline and its three components."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, field_serializer, field_validator

from mmr_dist.core.calibration import MAX_ERROR_RATE
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.settings import Settings, flatten_mapping
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.vehicle.registrations import read_registrations

_SETTING_ALIASES = {
    "negatives": "detector.negatives",
    "filters": "detector.filters",
    "rounds": "detector.rounds",
    "features": "make_model.features",
    "embedding.weights": "make_model.embedding.weights",
    "keep": "make_model.keep",
    "boxes": "make_model.boxes",
}

# Robust to other cameras. The coarser window and the shorter, stricter cascade offset the cost of the wider search.
# The threshold favours recall, as the recogniser rejects a false detection but cannot recover a missed vehicle.
_DETECTOR_DEFAULTS = DetectorSettings(
    colour=False,
    max_roll=18,
    max_perspective=0.35,
    degraded_fraction=0.3,
    min_search_size=96,
    window_cells=100,
    rounds=384,
    depth=3,
    filters=5000,
    positives=4000,
    rejection=0.7,
    size_penalty=1.5,
    recall_weight=4,
)


class VehicleSettings(Settings):
    false_mismatch: float = Field(
        0.005, ge=0, le=0.2, description="The fraction of true claims that `verify` may call a mismatch. 0 means never."
    )
    max_error_rate: float = Field(
        MAX_ERROR_RATE,
        gt=0,
        le=1,
        description="The fraction of cars of known models that may get a wrong model, and of unknown models a wrong "
        "make. It takes precedence over `false_unknown`.",
    )
    false_unknown: float = Field(
        0.05,
        ge=0,
        le=0.5,
        description="The fraction of cars of known models that may be unknown, and so unsure. `max_error_rate` takes "
        "precedence, and in `verify` so does `false_match`.",
    )
    false_match: float = Field(
        0.08,
        gt=0,
        le=1,
        description="The fraction of cars of unknown models that `verify` may match to a known model, and of unknown "
        "makes that may pass as a known make.",
    )
    registrations: tuple[tuple[str, str], ...] | None = Field(
        None, description="A CSV with the columns `registration` and `label`, for `verify`. The bundle keeps its rows."
    )
    use_logo: bool = Field(True, description="Classify the logo too, if that improves validation.")
    badge_size: float = Field(
        0.075,
        ge=0.03,
        le=0.2,
        description="The side of a logo's square crop, as a fraction of the front's width.",
    )
    vary_plate: bool = Field(True, description="Paint other plates, or none, on the detector's training fronts.")
    # Greyscale, like the other two components, so that a monochrome night camera gives the same predictions.
    detector: DetectorSettings = Field(_DETECTOR_DEFAULTS, description="The detector of vehicles.")
    make_model: MakeModelSettings = Field(MakeModelSettings(), description="The recogniser of models.")
    logo: LogoSettings = Field(LogoSettings(oversampling=1), description="The classifier of logos.")

    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "detector": DetectorSettings.recipes["paper"],
            "make_model": MakeModelSettings.recipes["paper"],
            "logo": LogoSettings.recipes["paper"],
        }
    }

    @classmethod
    def resolve(cls, recipe: str = "default", overrides: Mapping[str, Any] | None = None) -> Self:
        """Resolve settings, expanding unprefixed aliases and accepting `make-model.` for `make_model.`."""
        flattened = flatten_mapping(overrides or {}).items()
        qualified = {
            _SETTING_ALIASES.get(name, name.replace("make-model.", "make_model.")): value for name, value in flattened
        }
        return super().resolve(recipe, qualified)

    @property
    def takes_plates(self) -> bool:
        return self.make_model.boxes == "plates"

    @field_validator("detector")
    @classmethod
    def _reject_label_filter(cls, detector: DetectorSettings) -> DetectorSettings:
        if detector.label is not None:
            raise ValueError("the vehicle detector learns every box, so `detector.label` must not be set")
        return detector

    @field_validator("registrations", mode="before")
    @classmethod
    def _read_rows(cls, value: Any) -> Any:
        """Store the rows instead of the path, so that the settings digest depends on the file's content."""
        return read_registrations(value) if isinstance(value, str | os.PathLike) else value

    @field_serializer("registrations", when_used="json-unless-none")
    def _summarise_rows(self, rows: tuple[tuple[str, str], ...]) -> str:
        return f"{len(rows)} rows, digest {compute_digest(rows)}"
