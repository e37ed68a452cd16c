from types import SimpleNamespace

import numpy as np

from mmr_dist.evaluation.predictions import ImagePrediction, PredictionSet
from mmr_dist.evaluation.promotion_rule import PromotionRule
from mmr_dist.evaluation.regressions import VersionOutcomes
from mmr_dist.vehicle.verification import Verifier
from tests.evaluation.factories import make_box, make_classification, make_detection, make_sample
from tests.evaluation.test_verification import THRESHOLDS
from tests.vehicle.factories import TAXONOMY, create_vehicle

LABELS = [f"class {index:02}" for index in range(25)]
SAMPLES = [
    make_sample(label=label, columns={"light": "night" if index == 0 else "day"})
    for label in LABELS
    for index in range(12)
]


def make_outcomes(model, samples, objects):
    images = [ImagePrediction(sample, found, "", None) for sample, found in zip(samples, objects, strict=True)]
    return VersionOutcomes.from_predictions("gate:1", model, PredictionSet(model.kind, None, images, []))


def make_version(unknown=(), wrong=(), labels=LABELS, samples=SAMPLES):
    """Return a classifier's outcomes, right on every sample except at the indices `unknown` and `wrong`."""
    objects = [
        [make_classification("other" if index in wrong else sample.label, known=index not in unknown)]
        for index, sample in enumerate(samples)
    ]
    return make_outcomes(SimpleNamespace(kind="logo", labels=labels), samples, objects)


def find_violations(candidate, *references, **rule):
    return " ".join(PromotionRule(**rule).find_violations(candidate, references, ["light"]))


def test_fall_in_one_class_is_rejected_although_a_new_class_hides_it():
    production = make_version(unknown=range(288, 300), labels=LABELS[:-1])
    candidate = make_version(unknown=range(9))

    assert candidate.metrics.headline_value > production.metrics.headline_value
    assert "'class 00' fell from 100.0% for gate:1 to 25.0%" in find_violations(candidate, production)


def test_collapse_of_a_class_too_small_for_a_sign_test_is_rejected():
    samples = SAMPLES[9:]
    candidate = make_version(unknown=range(3), samples=samples)
    assert "'class 00' fell from 100.0% for gate:1 to 0.0%" in find_violations(candidate, make_version(samples=samples))


def test_fall_at_night_is_rejected_although_the_total_is_unchanged():
    violations = find_violations(make_version(unknown=range(0, 120, 12)), make_version(unknown=range(1, 120, 12)))
    assert violations == "Right and not unknown for light 'night' fell from 100.0% for gate:1 to 60.0%, on 25 objects."


def test_rise_in_wrong_answers_is_rejected_although_as_many_are_right():
    indices = range(1, 120, 12)
    violations = find_violations(make_version(wrong=indices), make_version(unknown=indices))
    assert violations == "Wrong answers rose from 0.0% for gate:1 to 3.3%."


def test_rise_in_false_mismatches_is_rejected():
    samples = [make_sample(label="vw_polo", make="vw") for _ in range(8)]

    def make_vehicle_version(thresholds):
        verifier = Verifier(TAXONOMY, thresholds)
        model = SimpleNamespace(
            kind="vehicle", labels=TAXONOMY.models, taxonomy=TAXONOMY, verifier=verifier, takes_plates=False
        )
        return make_outcomes(model, samples, [[create_vehicle("vw_golf")]] * len(samples))

    cautious = THRESHOLDS.model_copy(update={"model_mismatch": 0, "make_mismatch": 0})
    violations = find_violations(make_vehicle_version(THRESHOLDS), make_vehicle_version(cautious))
    assert violations == "False mismatches rose from 0 for gate:1 to 8."


def test_objects_of_a_removed_label_are_not_a_regression():
    assert not find_violations(make_version(wrong=range(48), labels=LABELS[4:]), make_version())


def test_frames_of_one_vehicle_count_as_one_loss():
    samples = [make_sample(label=sample.label, group=str(index // 6)) for index, sample in enumerate(SAMPLES)]
    assert not find_violations(make_version(unknown=range(6), samples=samples), make_version(samples=samples))
    assert find_violations(make_version(unknown=range(6)), make_version())


def test_explicit_tolerance_is_a_hard_limit_in_both_directions():
    assert not find_violations(make_version(unknown=[1, 20]), make_version())
    assert "99.3% against 100.0%" in find_violations(make_version(unknown=[1, 20]), make_version(), tolerance=0.005)
    assert not find_violations(make_version(wrong=range(150)), make_version(), tolerance=1)


def test_detector_is_rejected_for_lost_objects_or_many_false_alarms():
    samples = [make_sample(boxes=(make_box(0),)) for _ in range(100)]
    model = SimpleNamespace(kind="detector", parameters=SimpleNamespace(threshold=0.5))

    def make_detector_version(missed=0, false_alarms=0):
        objects = [
            [make_detection(0, 0.9)] * (index >= missed) + [make_detection(50, 0.6)] * (index < false_alarms)
            for index in range(len(samples))
        ]
        return make_outcomes(model, samples, objects)

    production = make_detector_version()
    assert not find_violations(make_detector_version(missed=1, false_alarms=5), production)
    assert "Equal-error recall overall fell" in find_violations(make_detector_version(missed=8), production)
    assert "False alarms rose from 0" in find_violations(make_detector_version(false_alarms=20), production)


def test_useless_first_version_is_rejected_unless_a_floor_is_set():
    imbalanced = [make_sample(label=LABELS[index < 10]) for index in range(100)]
    majority_guess = make_version(wrong=range(10), samples=imbalanced)

    assert "below the floor of 50%" in find_violations(make_version(unknown=range(200)))
    assert "guessing scores 50.0%" in find_violations(majority_guess)
    assert not find_violations(majority_guess, floor=0)
    assert not find_violations(make_version(unknown=range(0, 300, 4)))


def test_equally_good_versions_are_rejected_less_than_5_percent_of_the_time():
    rng = np.random.default_rng(0)
    failure_rates = rng.beta(0.2, 1.8, len(SAMPLES))

    def draw_version():
        draws = rng.random(len(SAMPLES)) / failure_rates
        return make_version(set(np.flatnonzero((draws > 0.2) & (draws < 1))), set(np.flatnonzero(draws <= 0.2)))

    versions = [draw_version() for _ in range(60)]
    rejected = [
        bool(find_violations(version, versions[index - step]))
        for index, version in enumerate(versions)
        for step in (1, 2, 3)
    ]
    assert np.mean(rejected) < 0.05
