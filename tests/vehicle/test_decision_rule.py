import numpy as np
import pytest

from mmr_dist.core.results import Rect
from mmr_dist.vehicle.decision_rule import DecisionRule
from mmr_dist.vehicle.fusion import ClassifierScores, ScoreFusion
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.verification import DecisionThresholds
from tests.vehicle.factories import TAXONOMY

THRESHOLDS = DecisionThresholds(model=0.8, known=0.3, make=0.5)
BOX = Rect(0, 0, 100, 40)
POLO, NO_LOGO, FORD_LOGO, VW_LOGO = [0, 0, 0.01, 0.01, 0.98], [0, 0, 0], [0, 0.99, 0], [0, 0, 0.99]


def classify_scores(class_probabilities, known, logo_scores, taxonomy=TAXONOMY):
    classifier_scores = ClassifierScores(
        np.array([class_probabilities]), np.array([known]), np.array([logo_scores], float)
    )
    return DecisionRule(taxonomy, ScoreFusion(), THRESHOLDS)(classifier_scores, [BOX])[0]


def test_scores_are_unchanged_without_logo():
    prediction = classify_scores(POLO, 0.9, NO_LOGO)

    assert (prediction.label, prediction.make, prediction.score) == ("vw_polo", "vw", pytest.approx(0.9 * 0.98))


def test_conflicting_logo_rejects_marginal_prediction():
    assert classify_scores(POLO, 0.9, VW_LOGO).label == "vw_polo"
    assert classify_scores(POLO, 0.9, FORD_LOGO).label is None


def test_unknown_model_ranks_logo_make_first():
    prediction = classify_scores(POLO, 0.01, FORD_LOGO)

    assert (prediction.label, prediction.make, prediction.ranking[0].label) == (None, "ford", "ford_ka")
    assert classify_scores([0.2] * 5, 0.01, NO_LOGO).make is None


def test_low_known_probability_rejects_high_fused_score():
    classifier_scores = ClassifierScores(np.array([POLO] * 2), np.array([0.25, 0.35]), np.array([VW_LOGO] * 2))

    rejected, known = DecisionRule(TAXONOMY, ScoreFusion(unknown_model=-5), THRESHOLDS)(classifier_scores, [BOX] * 2)

    assert rejected.score > 0.9 and (rejected.label, rejected.make, known.label) == (None, "vw", "vw_polo")


def test_models_with_no_make_have_none():
    prediction = classify_scores([0.99, 0.01], 0.99, [], LabelTaxonomy({"a": None, "b": None}))

    assert (prediction.label, prediction.make, prediction.make_ranking) == ("a", None, ())


def test_model_and_make_never_contradict_each_other():
    rng, cars = np.random.default_rng(0), 2000
    classifier_scores = ClassifierScores(
        rng.dirichlet([0.1] * 5, cars), rng.beta(0.3, 0.3, cars), rng.dirichlet([0.1] * 4, cars)[:, :3]
    )

    predictions = DecisionRule(TAXONOMY, ScoreFusion(), THRESHOLDS)(classifier_scores, [BOX] * cars)

    assert len({(prediction.label is None, prediction.make is None) for prediction in predictions}) == 3
    for prediction in predictions:
        scores = [ranked.score for ranked in prediction.ranking]
        assert scores == sorted(scores, reverse=True) and prediction.score == scores[0] and 0 <= sum(scores) <= 1
        assert prediction.label in (None, prediction.ranking[0].label)
        assert prediction.make in (None, TAXONOMY.make_by_model[prediction.ranking[0].label])


@pytest.mark.parametrize(
    ("known", "logo_scores", "expected"), [(0.01, NO_LOGO, None), (0.01, VW_LOGO, "vw"), (0.99, NO_LOGO, "vw")]
)
def test_make_needs_logo_or_known_models_and_not_only_resemblance(known, logo_scores, expected):
    scores = ClassifierScores(np.array([[0, 0, 0, 0.5, 0.5]]), np.array([known]), np.array([logo_scores], float))
    thresholds = THRESHOLDS.model_copy(update={"make_evidence": 0.5})

    (prediction,) = DecisionRule(TAXONOMY, ScoreFusion(resemblance=3, unknown_make=-9), thresholds)(scores, [BOX])

    assert prediction.make_ranking[0].score > 0.9 and (prediction.label, prediction.make) == (None, expected)
