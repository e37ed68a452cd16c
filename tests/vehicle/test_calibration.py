"""On simulated scores, where new cars are plentiful enough to measure small rates."""

from dataclasses import replace

import numpy as np
import pytest

from mmr_dist.core.probabilities import sigmoid, softmax
from mmr_dist.core.results import Rect
from mmr_dist.vehicle.calibration import add_sibling_confusions, fit_decision_rule
from mmr_dist.vehicle.fusion import ClassifierScores
from mmr_dist.vehicle.settings import VehicleSettings
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.validation import ValidationScores, is_logo_useful
from mmr_dist.vehicle.verification import Verifier

TAXONOMY = LabelTaxonomy({f"model{number:02}": f"make{number // 4}" for number in range(32)})


def simulate_scores(cars, seed, *, confusion_rate=0.0, informative_logos=True):
    """A fraction `misread` of the cars is confidently misclassified, by the logo classifier too."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(32, size=cars)
    perceived = np.where(rng.random(cars) < confusion_rate, rng.integers(32, size=cars), truth)
    noise, one_hot = rng.normal(size=(cars, 32)), np.eye(32)[perceived]
    logo_scores = softmax(rng.normal(size=(cars, 8)) + 5 * informative_logos * TAXONOMY.membership[perceived])
    known = ClassifierScores(
        softmax(noise + one_hot * rng.normal(12, 2, (cars, 1))), sigmoid(rng.normal(6, 2, cars)), logo_scores
    )
    return ValidationScores(
        truth, known, ClassifierScores(softmax(noise - 99 * one_hot), sigmoid(rng.normal(-3, 2, cars)), logo_scores)
    )


def compute_verdict_rate(decision_rule, verdict, scores, claims):
    cars = decision_rule(scores, [Rect(0, 0, 1, 1)] * len(claims))
    verifier = Verifier(TAXONOMY, decision_rule.thresholds)
    verdicts = [
        verifier.verify_claim([car], TAXONOMY.models[claim]).verdict for car, claim in zip(cars, claims, strict=True)
    ]
    return verdicts.count(verdict) / len(verdicts)


def test_a_good_recogniser_accepts_true_claims_and_catches_false_ones():
    decision_rule, new = (
        fit_decision_rule(simulate_scores(400, 0), TAXONOMY, VehicleSettings()),
        simulate_scores(500, 1),
    )

    assert compute_verdict_rate(decision_rule, "match", new.closed_set, new.true_labels) > 0.95
    assert compute_verdict_rate(decision_rule, "mismatch", new.closed_set, new.true_labels ^ 1) > 0.9
    assert (
        compute_verdict_rate(decision_rule, "match", new.open_set, new.open_set.class_probabilities.argmax(axis=1))
        < 0.02
    )


@pytest.mark.parametrize("allowed", [0, 0.005, 0.02])
def test_an_overconfident_recogniser_keeps_to_the_rate_of_false_mismatches(allowed):
    decision_rule = fit_decision_rule(
        simulate_scores(1000, 0, confusion_rate=0.05), TAXONOMY, VehicleSettings(false_mismatch=allowed)
    )
    new = simulate_scores(3000, 1, confusion_rate=0.05)

    assert (
        allowed / 3 <= compute_verdict_rate(decision_rule, "mismatch", new.closed_set, new.true_labels) <= 1.5 * allowed
    )


def test_fewer_cars_make_a_mismatch_harder_and_none_make_it_impossible():
    ratios = [
        fit_decision_rule(simulate_scores(n, 0), TAXONOMY, VehicleSettings()).thresholds.model_mismatch
        for n in (0, 20, 400)
    ]

    assert 0 == ratios[0] < ratios[1] < ratios[2]


def test_uninformative_logo_gets_low_weight():
    useful, useless = (
        fit_decision_rule(simulate_scores(400, 0, informative_logos=useful), TAXONOMY, VehicleSettings()).fusion
        for useful in (True, False)
    )

    assert useless.badge_for_make < 0.3 < 1 < useful.badge_for_make


def test_known_cars_are_unknown_less_often_than_the_setting_allows():
    new = simulate_scores(2000, 99)
    unknown = []
    for seed in range(8):
        decision_rule = fit_decision_rule(simulate_scores(200, seed), TAXONOMY, VehicleSettings(false_unknown=0.03))
        unknown.append(1 - decision_rule.accepts_scores(new.closed_set).mean())

    assert 0.002 < np.mean(unknown) < max(unknown) < 0.04


def test_few_undetected_label_errors_do_not_tighten_thresholds():
    def fit_thresholds(wrong):
        validation = simulate_scores(200, 0)
        validation.true_labels[:wrong] = (validation.true_labels[:wrong] + 9) % 32
        validation.open_set.known_probability[:wrong] = validation.closed_set.known_probability[:wrong]
        validation.open_set.class_probabilities[:wrong] = validation.closed_set.class_probabilities[:wrong]
        return fit_decision_rule(validation, TAXONOMY, VehicleSettings()).thresholds

    assert fit_thresholds(1).model_mismatch == fit_thresholds(1).make_mismatch == 0.005
    assert fit_thresholds(2).model <= 0.9


def test_logo_is_useful_only_if_informative():
    assert is_logo_useful(simulate_scores(300, 0), TAXONOMY.membership)
    assert not is_logo_useful(simulate_scores(300, 0, informative_logos=False), TAXONOMY.membership)


def test_weak_recogniser_keeps_to_max_error_rate_at_the_cost_of_unknowns():
    rule = fit_decision_rule(simulate_scores(1000, 0, confusion_rate=0.5), TAXONOMY, VehicleSettings())
    new = simulate_scores(2000, 1, confusion_rate=0.5)

    is_wrong = new.closed_set.class_probabilities.argmax(axis=1) != new.true_labels

    assert np.mean(rule.accepts_scores(new.closed_set) & is_wrong) < 0.03


def test_false_match_limits_verification_where_unknown_models_resemble_known_ones():
    def simulate_trims(seed):
        scores = simulate_scores(1000, seed)
        scores.open_set.class_probabilities[:300] = np.eye(32)[scores.true_labels[:300] ^ 1]
        scores.open_set.known_probability[:300] = scores.closed_set.known_probability[:300]
        return scores

    rule, new = fit_decision_rule(simulate_trims(0), TAXONOMY, VehicleSettings()), simulate_trims(1)

    assert rule.accepts_scores(new.closed_set).mean() > 0.93
    assert compute_verdict_rate(rule, "match", new.open_set, new.true_labels ^ 1) < 0.11


def test_augmented_scores_lower_the_acceptance_threshold():
    validation, augmented = simulate_scores(300, 0), simulate_scores(300, 1).without_logo()
    augmented.closed_set.known_probability[:] *= 0.8

    rules = [fit_decision_rule(validation, TAXONOMY, VehicleSettings(), 0, extra) for extra in (None, augmented)]

    assert [rule.accepts_scores(augmented.closed_set).mean() > 0.9 for rule in rules] == [False, True]


def test_label_errors_block_mismatches_only_within_a_make():
    rule = fit_decision_rule(simulate_scores(300, 0), TAXONOMY, VehicleSettings())
    errors = simulate_scores(2, 1)
    predicted = errors.true_labels.copy()
    errors.true_labels[:] ^= [1, 16]

    lookalikes = add_sibling_confusions(rule, errors).thresholds.lookalikes

    assert lookalikes == ((TAXONOMY.models[predicted[0] ^ 1], TAXONOMY.models[predicted[0]]),)


@pytest.mark.parametrize(("make", "is_lowered"), [("make0", True), ("unique", False)])
def test_open_set_confusions_lower_make_mismatch_only_if_make_stays_known(make, is_lowered):
    taxonomy, validation = LabelTaxonomy({**TAXONOMY.make_by_model, "model00": make}), simulate_scores(300, 0)
    is_confused = validation.true_labels == 0
    validation.open_set.class_probabilities[is_confused] = np.eye(32)[31]
    validation.open_set.known_probability[is_confused] = 1 - 1e-6
    closed_set, open_set = (
        replace(scores, logo_scores=np.zeros((300, len(taxonomy.makes))))
        for scores in (validation.closed_set, validation.open_set)
    )

    rule = fit_decision_rule(
        ValidationScores(validation.true_labels, closed_set, open_set), taxonomy, VehicleSettings()
    )

    assert (rule.thresholds.make_mismatch < rule.thresholds.model_mismatch) == is_lowered
