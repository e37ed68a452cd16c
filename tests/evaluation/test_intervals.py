import numpy as np
import pytest
from scipy.stats import binomtest

from mmr_dist.evaluation.intervals import assign_units, compute_proportion_interval
from mmr_dist.evaluation.metrics import compute_metrics
from tests.evaluation.factories import make_box, make_classification, make_detection, make_sample


@pytest.mark.parametrize(("right", "count"), [(0, 5), (1, 1), (7, 10), (299, 300), (300, 300)])
def test_independent_images_get_wilsons_interval(right, count):
    interval = compute_proportion_interval(np.arange(count) < right, np.arange(count))
    assert interval == pytest.approx(tuple(binomtest(right, count).proportion_ci(method="wilson")))


@pytest.mark.parametrize("wrong", [0, 3])
def test_repeated_images_of_a_group_do_not_narrow_the_interval(wrong):
    def compute_interval(images_per_group):
        cars = [car for car in range(10) for _ in range(images_per_group)]
        predictions = [
            (make_sample(label="a", group=str(car)), [make_classification("b" if car < wrong else "a")]) for car in cars
        ]
        return compute_metrics("logo", predictions).interval

    assert compute_interval(20) == pytest.approx(compute_interval(1))


def test_perfect_ap_on_few_objects_has_a_wide_interval():
    metrics = compute_metrics(
        "detector", [(make_sample(boxes=(make_box(0),)), [make_detection(0, 0.9)]) for _ in range(10)]
    )
    assert metrics.interval == pytest.approx((0.72, 1), abs=0.01)


def test_the_interval_of_average_precision_covers_the_truth():
    rng = np.random.default_rng(0)

    def make_scenes(count):
        scores = rng.random((count, 2)) ** [0.4, 1.5]
        return [
            (make_sample(boxes=(make_box(0),)), [make_detection(0, hit), make_detection(50, false_positive)])
            for hit, false_positive in scores
        ]

    truth = compute_metrics("detector", make_scenes(5000)).value
    low, high = np.array([compute_metrics("detector", make_scenes(60)).interval for _ in range(40)]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.mean(high - low) < 0.25


def test_units_follow_the_splitters_group_rules():
    samples = [
        make_sample(group="AB12 CDE"),
        make_sample(group="ab12cde"),
        make_sample(group="XY34 ZZZ", additional_groups=("AB12CDE",)),
        make_sample(group="xy34zzz"),
        make_sample(),
    ]
    assert assign_units(samples).tolist() == [0, 0, 0, 0, 1]
