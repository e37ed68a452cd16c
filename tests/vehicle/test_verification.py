import json

import pytest

from mmr_dist.vehicle.verification import DecisionThresholds, Verifier
from tests.vehicle.factories import TAXONOMY, create_vehicle


def verify_claim(cars, expect, **thresholds):
    defaults = {"model": 0.9, "make": 0.6, "model_mismatch": 0.005, "make_mismatch": 0.005}
    return Verifier(TAXONOMY, DecisionThresholds(**defaults | thresholds)).verify_claim(cars, expect)


@pytest.mark.parametrize(
    ("seen", "expect", "verdict"),
    [
        (create_vehicle("vw_polo"), "VW Polo", "match"),
        (create_vehicle("vw_polo"), "Volkswagen", "match"),
        (create_vehicle("vw_polo"), "vw_golf", "mismatch"),
        (create_vehicle("vw_polo"), "ford", "mismatch"),
        (create_vehicle("vw_polo"), "Punto", "mismatch"),
        (create_vehicle("fiat_punto_new"), "Punto", "match"),
        (create_vehicle(None, {"fiat_punto": 0.5, "fiat_punto_new": 0.45}), "Punto", "match"),
        (create_vehicle(None, make="vw", makes={"vw": 0.8}), "vw", "match"),
    ],
)
def test_clear_claims(seen, expect, verdict):
    assert verify_claim([seen], expect).verdict == verdict


@pytest.mark.parametrize(
    ("cars", "expect", "reason"),
    [
        ([], "vw_polo", "No car"),
        ([create_vehicle("vw_polo")], "tesla_3", "knows no model, make or registration 'tesla_3'"),
        ([create_vehicle("vw_polo")], " ", "No expected"),
        ([create_vehicle(None)], "vw_polo", "cannot be made out"),
        ([create_vehicle(None, make="ford", makes={"ford": 0.9})], "vw_polo", "make seems to be ford"),
        ([create_vehicle("vw_polo", {"vw_polo": 0.95, "vw_golf": 0.03})], "vw_golf", "not clear enough"),
        ([create_vehicle("vw_polo", {"vw_polo": 0.92}, makes={"ford": 0.05})], "ford", "not clear enough"),
        ([create_vehicle("vw_polo")], "Golf", "also covers vw_golf_8"),
        ([create_vehicle("vw_polo"), create_vehicle("ford_ka", width=95)], "ford_ka", "another car"),
        ([create_vehicle("vw_polo"), create_vehicle("ford_ka", width=40)], "ford_ka", "another car"),
        ([create_vehicle("vw_polo"), create_vehicle(None, width=95)], "ford_ka", "another car"),
    ],
)
def test_ambiguous_case_is_unsure_with_reason(cars, expect, reason):
    verification = verify_claim(cars, expect)

    assert verification.verdict == "unsure"
    assert reason in verification.reason


def test_widest_vehicle_is_verified_regardless_of_score():
    cars = [create_vehicle("ford_ka", {"ford_ka": 0.999}, width=60), create_vehicle("vw_polo")]

    assert (verify_claim(cars, "vw_polo").verdict, verify_claim(cars, "vw_golf").verdict) == ("match", "mismatch")
    assert verify_claim([create_vehicle("vw_polo"), create_vehicle(None, width=60)], "vw_golf").verdict == "mismatch"


def test_pairs_confused_in_validation_never_mismatch():
    seen = {"lookalikes": [("ford_ka", "vw_polo")]}

    assert [verify_claim([create_vehicle("vw_polo")], expect, **seen).verdict for expect in ("ford_ka", "ford")] == [
        "unsure"
    ] * 2
    assert [verify_claim([create_vehicle("ford_ka")], expect, **seen).verdict for expect in ("vw_polo", "vw_golf")] == [
        "unsure",
        "mismatch",
    ]


def test_a_model_that_could_not_be_held_out_is_never_ruled_out():
    assert verify_claim([create_vehicle("vw_polo")], "ford_ka", untested=["ford_ka"]).verdict == "unsure"


def test_a_high_score_is_no_match_for_a_car_that_was_not_named():
    assert verify_claim([create_vehicle(None, {"vw_polo": 0.95})], "vw_polo").verdict == "unsure"


def test_zero_ratio_never_mismatches():
    assert (
        verify_claim([create_vehicle("vw_polo", {"vw_polo": 1, "ford_ka": 0})], "ford_ka", model_mismatch=0).verdict
        == "unsure"
    )


def test_json_carries_the_claim_its_score_and_the_car():
    fields = json.loads(json.dumps(verify_claim([create_vehicle("vw_polo")], "VW Polo").to_json()))

    assert (fields["verdict"], fields["expect"], fields["score"]) == ("match", "VW Polo", 0.99)
    assert (fields["object"]["label"], fields["object"]["make"]) == ("vw_polo", "vw")
