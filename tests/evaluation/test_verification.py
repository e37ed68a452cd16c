from types import SimpleNamespace

from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.evaluation.verification import compute_verification_rates, format_verification_rates
from mmr_dist.vehicle.verification import DecisionThresholds, Verifier
from tests.vehicle.factories import TAXONOMY, create_vehicle

THRESHOLDS = DecisionThresholds(model=0.9, make=0.6, model_mismatch=0.005, make_mismatch=0.005)


def compute_rates(*predictions, takes_plates=False):
    model = SimpleNamespace(taxonomy=TAXONOMY, verifier=Verifier(TAXONOMY, THRESHOLDS), takes_plates=takes_plates)
    return compute_verification_rates(
        model, [(Sample("/a.jpg", "a.jpg", "", 1, boxes=boxes), cars) for boxes, cars in predictions]
    )


def make_box(label, make, width=100):
    return Box(Rect(0, 0, width, 40), label, make)


def test_rates_are_computed_for_each_claim_type():
    rates = compute_rates(
        ([make_box("vw_polo", "vw")], [create_vehicle("vw_polo")]),
        ([make_box("vw_polo", "vw")], [create_vehicle("vw_golf")]),
        ([make_box("vw_golf", "vw")], []),
        ([make_box("ford_ka", "ford")], [create_vehicle("ford_ka")]),
        ([make_box("vw_up", "vw")], [create_vehicle("vw_polo")]),
        ([make_box("kia_rio", "kia")], [create_vehicle(None)]),
    )

    assert rates["true_model"] == {"claims": 4, "match": 0.5, "mismatch": 0.25, "unsure": 0.25}
    assert rates["true_make"] == {"claims": 4, "match": 0.75, "mismatch": 0, "unsure": 0.25}
    assert rates["sibling"] == {"claims": 3, "match": 1 / 3, "mismatch": 1 / 3, "unsure": 1 / 3}
    assert rates["unknown_model"] == {"claims": 2, "match": 0.5, "mismatch": 0, "unsure": 0.5}
    assert rates["unknown_model_true_make"]["claims"] == 1
    assert (
        format_verification_rates(rates)[0] == "True claims of a model (4): 50.0% match, 25.0% mismatch, 25.0% unsure."
    )


def test_subject_is_the_main_car_or_each_car_with_a_plate():
    prediction = (
        [make_box("ford_ka", "ford", 40), make_box("vw_polo", "vw")],
        [create_vehicle("ford_ka", width=40), create_vehicle("vw_polo")],
    )

    assert compute_rates(prediction)["true_model"] == {"claims": 1, "match": 1, "mismatch": 0, "unsure": 0}
    assert compute_rates(prediction, takes_plates=True)["true_model"] == {
        "claims": 2,
        "match": 1,
        "mismatch": 0,
        "unsure": 0,
    }
