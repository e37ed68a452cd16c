"""The vehicle's logo component: learn the search area, locate each training logo in it, and fit the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.crops import Crop, resize_image
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.images import convert_to_grey
from mmr_dist.ingest.image_refs import TrainingSet, group_by_storage_order
from mmr_dist.logo.model import LogoClassifier
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.make_model.framing import compute_front_region
from mmr_dist.make_model.settings import Proportions
from mmr_dist.stages.logo.crops import LogoSample
from mmr_dist.stages.logo.fit import summarize_training
from mmr_dist.stages.logo.training import LogoTrainingResult, train_classifier
from mmr_dist.stages.make_model.crops import LabelledCrop, list_crops, load_crop_pixels
from mmr_dist.stages.make_model.training import MakeModelTrainingResult
from mmr_dist.stages.sampling import select_first_per_class
from mmr_dist.stages.vehicle.validation import LogoScores, collect_validation
from mmr_dist.store.cache import read_entries
from mmr_dist.vehicle.logo_localization import LogoSearchArea, compute_relative_y, crop_centre_strip, crop_logo
from mmr_dist.vehicle.settings import VehicleSettings
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.validation import is_logo_useful

_STRIPS_PER_TASK = 128
_MAX_AREA_SAMPLES = 512
# On a large set, a cheap classifier first tests whether the logo helps at all.
_MIN_PILOT_LOGOS, _MAX_PILOT_LOGOS, _MIN_PILOT_LOGOS_PER_MODEL = 600, 800, 4
_PILOT_SETTINGS = {
    "ensemble": "single",
    "copies": 0,
    "decoys": 0,
    "views": 1,
    "folds": 3,
    "grid_folds": 2,
    "grid_rows": 500,
    "svm_rows": 2000,
}
_TILE_SIZE, _TILES_PER_ROW, _MAX_TILES = 48, 16, 64


@dataclass(frozen=True)
class StripExtractor:
    """Extracts the centre strip of each non-ignored box, in the recogniser's order and at a higher resolution."""

    hash_tag = "StripCutter"  # feeds seeds and stored digests: do not change

    around_plates: Proportions | None  # None if the boxes are fronts

    def __call__(self, rgb: np.ndarray, boxes: tuple[Box, ...]) -> list[Crop]:
        grey, rects = convert_to_grey(rgb), [box.rect for box in boxes if not box.ignore]
        return [
            crop_centre_strip(grey, compute_front_region(r, self.around_plates) if self.around_plates else r)
            for r in rects
        ]


@dataclass(frozen=True)
class LogoComponent:
    model: LogoClassifier
    area: LogoSearchArea
    scores: LogoScores
    facts: dict[str, Any]
    diagnostics: dict[str, np.ndarray]


def fit_logo_component(
    run: TaskRunner,
    settings: VehicleSettings,
    data: TrainingSet,
    taxonomy: LabelTaxonomy,
    plate: Rect,
    recogniser: MakeModelTrainingResult,
) -> LogoComponent | None:
    """Return None if validation shows no gain. `plate` is the plate region, in fractions of the front's box."""
    all_strips = list_crops(data)
    makes = _select_logo_makes(all_strips, taxonomy, recogniser, settings.logo.max_images)
    strips = [all_strips[index] for index in makes]
    area = _fit_search_area(run, strips, LogoSearchArea.from_plate_top(plate.y, settings.badge_size))

    def train_on_crops(indices: np.ndarray, logo_settings: LogoSettings) -> tuple[list[LogoSample], LogoTrainingResult]:
        selected = [all_strips[index] for index in indices]
        regions = _search_strips(run, "Finding logos", selected, area, "regions").tolist()
        logos = [
            LogoSample(strip.image, strip.crop_index, makes[index], Rect(*region))
            for strip, index, region in zip(selected, indices.tolist(), regions, strict=True)
        ]
        # The logo matters most for unseen models, so entire models are held out for tuning and calibration.
        models = np.unique([strip.label for strip in selected], return_inverse=True)[1]
        return logos, train_classifier(run, logo_settings, logos, models, np.array([strip.group for strip in selected]))

    def improves_validation(scores: LogoScores) -> bool:
        validation = collect_validation(recogniser, scores, len(taxonomy.makes), run.seed)
        return is_logo_useful(validation.trusted, taxonomy.membership)

    crop_indices = np.array(list(makes))
    if len(strips) >= _MIN_PILOT_LOGOS:
        sample = crop_indices[
            select_first_per_class((strip.label for strip in strips), _MAX_PILOT_LOGOS, _MIN_PILOT_LOGOS_PER_MODEL)
        ]
        _, pilot = train_on_crops(sample, settings.logo.model_copy(update=_PILOT_SETTINGS))
        scores = _scatter_scores(pilot, sample, len(all_strips))
        scores.is_missing[np.setdiff1d(np.arange(len(all_strips)), sample)] = True
        if not improves_validation(scores):
            return None
    logos, training = train_on_crops(crop_indices, settings.logo)
    scores = _scatter_scores(training, crop_indices, len(all_strips))
    if not improves_validation(scores):
        return None
    summary = summarize_training(training, logos, settings.logo)
    diagnostics = {f"logo.{name}": array for name, array in summary.diagnostics.items()}
    return LogoComponent(training.model, area, scores, summary.facts, diagnostics | _create_diagnostics(strips, area))


def _select_logo_makes(
    strips: Sequence[LabelledCrop], taxonomy: LabelTaxonomy, recogniser: MakeModelTrainingResult, max_count: int
) -> dict[int, str]:
    """Return the make of each strip to train on, by index. Label errors are left out unless a make has only those."""
    # The recogniser checks the labels of only a sample of a large set.
    checked, is_label_error = recogniser.classifier_fit.held_out.indices, recogniser.is_label_error
    indices = checked[select_first_per_class((strips[index].label for index in checked), max_count)].tolist()
    makes = {index: make for index in indices if (make := taxonomy.make_by_model[strips[index].label])}
    trusted_makes = {make for index, make in makes.items() if not is_label_error[index]}
    return {index: make for index, make in makes.items() if not is_label_error[index] or make not in trusted_makes}


def _scatter_scores(training: LogoTrainingResult, crop_indices: np.ndarray, crop_count: int) -> LogoScores:
    """`crop_indices` holds each logo's index among the vehicle crops."""
    closed_set, open_set = np.zeros((2, crop_count, len(training.model.labels)))
    scored, is_missing = crop_indices[training.held_out], np.zeros(crop_count, bool)
    closed_set[scored], open_set[scored] = training.second_scores, training.held_out_scores
    is_missing[np.setdiff1d(crop_indices, scored)] = True
    return LogoScores(closed_set, open_set, is_missing)


def _fit_search_area(run: TaskRunner, strips: Sequence[LabelledCrop], initial_area: LogoSearchArea) -> LogoSearchArea:
    """Return the part of `initial_area` that contains most logos."""
    sample = strips[:_MAX_AREA_SAMPLES]  # unbiased, as the strips are sorted by content hash
    strip_height = np.median([strip.image.crop_locations[strip.crop_index].shape[0] for strip in sample])
    relative_ys = _search_strips(run, "Finding the logo area", sample, initial_area, "heights")
    return initial_area.narrow_to_positions(relative_ys, float(strip_height))


def _search_strips(
    run: TaskRunner, title: str, strips: Sequence[LabelledCrop], area: LogoSearchArea, name: str
) -> np.ndarray:
    """Return the array `name` of `find_logos`, for all of `strips`."""
    blocks = group_by_storage_order([strip.image for strip in strips], _STRIPS_PER_TASK)
    entries = run.map(title, find_logos, [([strips[index] for index in block], area) for block in blocks])
    values = np.concatenate([arrays[name] for arrays in read_entries(entries, name)])
    return values[np.argsort(np.concatenate(blocks))]


def find_logos(strips: Sequence[LabelledCrop], area: LogoSearchArea) -> Arrays:
    regions, heights = [], []
    for strip, pixels in zip(strips, load_crop_pixels(strips), strict=True):
        logo_box = area.find_logo(pixels)
        regions.append(Crop(pixels, strip.region).to_image_coordinates(logo_box))
        heights.append(compute_relative_y(logo_box, len(pixels)))
    return {"regions": np.array(regions), "heights": np.array(heights)}


def _create_diagnostics(strips: Sequence[LabelledCrop], area: LogoSearchArea) -> dict[str, np.ndarray]:
    """Return, for a sample of strips, their mean with the search area tinted, and a mosaic of their logos."""
    ordered = sorted(strips, key=lambda strip: strip.label)
    loaded = load_crop_pixels(ordered[:: -(-len(ordered) // _MAX_TILES)])
    mean = np.mean([resize_image(pixels, loaded[0].shape[::-1]) for pixels in loaded], axis=0)
    tinted = np.dstack([mean] * 3)
    tinted[area.get_row_slice(len(mean))] *= (0.6, 1, 0.6)
    mosaic = np.zeros((-(-len(loaded) // _TILES_PER_ROW), _TILES_PER_ROW, _TILE_SIZE, _TILE_SIZE), np.uint8)
    for tile, pixels in zip(mosaic.reshape(-1, _TILE_SIZE, _TILE_SIZE), loaded, strict=False):
        tile[:] = resize_image(crop_logo(pixels, area.find_logo(pixels)), tile.shape)
    return {"badge_area": tinted.astype(np.uint8), "badges": np.block(list(map(list, mosaic)))}
