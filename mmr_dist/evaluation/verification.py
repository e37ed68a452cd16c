"""Verdict rates of `verify` for true claims and for the hardest false claims, on labelled images."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, cast, get_args

from mmr_dist.core.main_object import select_main_prediction
from mmr_dist.core.results import Prediction
from mmr_dist.data.dataset import Sample
from mmr_dist.evaluation.matching import MIN_IOU, compute_rect_ious
from mmr_dist.evaluation.metrics import SamplePredictions
from mmr_dist.vehicle.model import VehicleRecogniser
from mmr_dist.vehicle.results import ClassifiedVehicle
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.verification import Verdict

CLAIM_TITLES = {
    "true_model": "True claims of a model",
    "true_make": "True claims of a make",
    "sibling": "False claims: another model of the same make",
    "other_make": "False claims: the nearest other make",
    "unknown_model": "False claims: a model left out of training, as its nearest known one",
    "unknown_model_true_make": "True claims of a make, for a model left out of training",
}
_TRUE_CLAIMS = ("true_model", "true_make", "unknown_model_true_make")


def compute_verification_rates(model: VehicleRecogniser, predictions: SamplePredictions) -> dict[str, dict[str, float]]:
    """Return the claim count and the rate of each verdict, for each claim type in CLAIM_TITLES that occurs."""
    counts: dict[str, Counter[str]] = {claim_type: Counter() for claim_type in CLAIM_TITLES}
    for sample, objects in predictions:
        for claim_type, verdict in _iter_verdicts(model, sample, objects):
            counts[claim_type][verdict] += 1
    return {
        claim_type: {"claims": count.total()}
        | {verdict: count[verdict] / count.total() for verdict in get_args(Verdict)}
        for claim_type, count in counts.items()
        if count
    }


def count_false_mismatches(model: VehicleRecogniser, predictions: SamplePredictions) -> list[int]:
    """Return the number of true claims that `verify` calls a mismatch, for each sample."""
    return [
        sum(
            claim_type in _TRUE_CLAIMS and verdict == "mismatch" for claim_type, verdict in _iter_verdicts(model, *pair)
        )
        for pair in predictions
    ]


def format_verification_rates(rates: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"{title} ({rates[claim_type]['claims']:,}): "
        + ", ".join(f"{rates[claim_type][verdict]:.1%} {verdict}" for verdict in get_args(Verdict))
        + "."
        for claim_type, title in CLAIM_TITLES.items()
        if claim_type in rates
    ]


def _iter_verdicts(
    model: VehicleRecogniser, sample: Sample, objects: Sequence[Prediction]
) -> Iterator[tuple[str, str]]:
    """Yield the claim type and the verdict of each simulated claim."""
    vehicles = cast(Sequence[ClassifiedVehicle], objects)
    for label, make, cars in _iter_labelled_vehicles(sample, vehicles, model.takes_plates):
        for claim_type, expect in _generate_claims(model.taxonomy, label, make, cars):
            yield claim_type, model.verifier.verify_claim(cars, expect).verdict


def _iter_labelled_vehicles(
    sample: Sample, cars: Sequence[ClassifiedVehicle], by_plate: bool
) -> Iterator[tuple[str, str | None, Sequence[ClassifiedVehicle]]]:
    """Yield the label and make of each verifiable vehicle, with the predictions that `verify` would choose from."""
    boxes = [box for box in sample.boxes if not box.ignore]
    if sample.label is not None:
        yield sample.label, sample.make, cars
    elif by_plate:
        ious = compute_rect_ious([box.rect for box in boxes], [car.box for car in cars])
        for box, row in zip(boxes, ious, strict=True):
            yield box.label, box.make, list(compress(cars, row >= MIN_IOU))
    elif boxes and not (main := max(sample.boxes, key=lambda box: box.rect.width)).ignore:
        yield main.label, main.make, cars


def _generate_claims(
    taxonomy: LabelTaxonomy, label: str, make: str | None, cars: Sequence[ClassifiedVehicle]
) -> Iterator[tuple[str, str]]:
    """Yield (claim type, claim). Each false claim is the highest-ranked one of its type."""
    main = select_main_prediction(cars)
    models = [ranked.label for ranked in main.ranking or ()] if main else taxonomy.models
    makes = [ranked.label for ranked in main.make_ranking] if main else taxonomy.makes
    make = make or taxonomy.make_by_model.get(label)
    known_make = [known for known in makes if known == make]

    def is_false(expect: str) -> bool:
        """A registration string can match one model's name and also cover another model."""
        claim = taxonomy.resolve_claim(expect)
        return label not in claim.models | claim.untrained and make not in claim.makes

    candidates: dict[str, Iterable[str]]
    if label in taxonomy.make_by_model:
        candidates = {
            "true_model": [label],
            "true_make": known_make,
            "sibling": filter(is_false, (model for model in models if make and taxonomy.make_by_model[model] == make)),
            "other_make": filter(is_false, makes if make else ()),
        }
    else:
        candidates = {"unknown_model": filter(is_false, models), "unknown_model_true_make": known_make}
    for claim_type, choices in candidates.items():
        if expect := next(iter(choices), None):
            yield claim_type, expect
