"""Building a model's report sections, and storing them in the bundle for later reports."""

import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mmr_dist.bundle.format import StoredBundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.model import Arrays, Model
from mmr_dist.report.elements import ReportSection, encode_image
from mmr_dist.report.learned.filters import build_filter_sections
from mmr_dist.report.learned.grid import build_grid_sections
from mmr_dist.report.learned.keypoints import build_keypoint_sections
lazy from mmr_dist.detector.model import Detector
lazy from mmr_dist.vehicle.model import VehicleRecogniser

SECTIONS_FILE = "exhibits.json"  # a side file that contains training images, so it is never exported

_SECTIONS_ADAPTER = TypeAdapter(list[ReportSection])
_LOGO_CAPTIONS = {"badge_area": "The area in which the badge is sought", "badges": "Some of the badges found there"}


def build_model_sections(model: Model, facts: Mapping[str, Any], diagnostics: Arrays) -> list[ReportSection]:
    """`facts` and `diagnostics` come from the model's fit result."""
    return pkgutil.resolve_name(get_kind(model.kind).plots)(model, facts, diagnostics)


def encode_sections(sections: list[ReportSection]) -> bytes:
    return _SECTIONS_ADAPTER.dump_json(sections, exclude_defaults=True)


def read_sections(bundle: StoredBundle) -> list[ReportSection]:
    """Return no sections for an exported bundle or a corrupt file: evaluation does not depend on them."""
    with suppress(InputError, ValidationError):
        return _SECTIONS_ADAPTER.validate_json(bundle.read(SECTIONS_FILE))
    return []


def plot_detector(detector: Detector, facts: Mapping[str, Any], diagnostics: Arrays) -> list[ReportSection]:
    return build_filter_sections(detector, diagnostics)


def plot_make_model(model: Model, facts: Mapping[str, Any], diagnostics: Arrays) -> list[ReportSection]:
    return build_keypoint_sections(model.labels, diagnostics)


def plot_logo(model: Model, facts: Mapping[str, Any], diagnostics: Arrays) -> list[ReportSection]:
    return build_grid_sections(facts, diagnostics)


def plot_vehicle(vehicle: VehicleRecogniser, facts: Mapping[str, Any], diagnostics: Arrays) -> list[ReportSection]:
    def get_component(name: str) -> Arrays:
        return {key.removeprefix(f"{name}."): array for key, array in diagnostics.items() if key.startswith(f"{name}.")}

    sections = build_filter_sections(vehicle.detector, get_component("detector")) if vehicle.detector else []
    sections += plot_make_model(vehicle.make_model, facts.get("make_model") or {}, get_component("make_model"))
    if logo_images := [
        encode_image(diagnostics[name], caption) for name, caption in _LOGO_CAPTIONS.items() if name in diagnostics
    ]:
        text = "The logo classifier learns from the part of the front that was found to hold the badge."
        sections.append(ReportSection(title="The badge", text=text, drawings=logo_images, size="large"))
    return sections + build_grid_sections(facts.get("logo") or {}, get_component("logo"))
