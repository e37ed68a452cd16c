import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, precision_score, recall_score

from mmr_dist.core.results import Prediction, RankedLabel, Rect, VehiclePrediction
from mmr_dist.data.dataset import Box
from mmr_dist.evaluation.formatting import format_headline, format_metrics
from mmr_dist.evaluation.metrics import apply_threshold, compute_metrics
from mmr_dist.report.curve import build_precision_recall_curve
from tests.evaluation.factories import make_box, make_classification, make_detection, make_predictions, make_sample


def test_average_precision_on_a_worked_example():
    """Hit, false alarm, hit, a second box on the first object; one object is never found."""
    objects = [make_detection(0, 0.9), make_detection(70, 0.8), make_detection(21, 0.7), make_detection(1, 0.6)]
    metrics = compute_metrics("detector", [(make_sample(boxes=(make_box(0), make_box(20), make_box(40))), objects)])

    assert metrics.value == pytest.approx((1 + 2 / 3) / 3)
    assert metrics.secondary["equal_error_recall"] == pytest.approx(2 / 3)
    values = apply_threshold(metrics, 0.8)
    assert [values.secondary[key] for key in ("precision", "recall", "false_alarms")] == pytest.approx(
        [1 / 2, 1 / 3, 1]
    )
    assert values.per_class == {"car": {"objects": 3, "recall": 1 / 3, "max_recall": 2 / 3}}
    json.dumps(values.to_json(), allow_nan=False)


def make_random_scenes(seed, images=60):
    rng = np.random.default_rng(seed)
    predictions = []
    for _ in range(images):
        rects = rng.uniform([0, 0, 20, 20], [200, 200, 60, 60], (rng.integers(5), 4))
        matched_boxes = np.repeat(rects, rng.integers(3, size=len(rects)), axis=0)
        predicted_boxes = np.vstack(
            [matched_boxes + rng.normal(0, 4, matched_boxes.shape), rng.uniform(10, 150, (rng.integers(4), 4))]
        )
        scores = rng.random(len(predicted_boxes)) ** np.where(
            np.arange(len(predicted_boxes)) < len(matched_boxes), 0.5, 2
        )
        boxes = tuple(Box(Rect(*rect), "car", ignore=bool(rng.random() < 0.15)) for rect in rects.tolist())
        objects = [
            Prediction(Rect(*rect), score, "car") for rect, score in zip(predicted_boxes.tolist(), scores, strict=True)
        ]
        predictions.append((make_sample(boxes=boxes), objects))
    return predictions


def compute_coco_average_precision(predictions, recall_steps):
    def make_annotation(image, rect, **fields):
        return {"image_id": image, "category_id": 1, "bbox": list(rect), "area": rect.width * rect.height, **fields}

    boxes = [
        make_annotation(n, b.rect, iscrowd=int(b.ignore))
        for n, (sample, _) in enumerate(predictions)
        for b in sample.boxes
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(predictions))],
        "categories": [{"id": 1}],
        "annotations": [{"id": index, **fields} for index, fields in enumerate(boxes, 1)],
    }
    truth.createIndex()
    results = [make_annotation(n, f.box, score=f.score) for n, (_, objects) in enumerate(predictions) for f in objects]
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.params.iouThrs, scorer.params.recThrs = np.array([0.5]), np.linspace(0, 1, recall_steps)
    scorer.evaluate()
    scorer.accumulate()
    return scorer.eval["precision"][0, :, 0, 0, -1].mean()


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_matches_pycocotools(seed):
    predictions = make_random_scenes(seed)
    value = compute_metrics("detector", predictions).value

    assert 0.2 < value < 0.9
    assert value == pytest.approx(compute_coco_average_precision(predictions, 101), abs=1 / 101)
    assert value == pytest.approx(compute_coco_average_precision(predictions, 10_001), abs=1 / 10_001)


def test_the_area_under_the_drawn_curve_is_the_average_precision():
    metrics = apply_threshold(compute_metrics("detector", make_random_scenes(0)), 0.5)
    recall, precision = np.array(build_precision_recall_curve(metrics).points).T
    assert np.trapezoid(precision, recall) == pytest.approx(metrics.value)


def test_ignored_boxes_are_excluded_from_metrics():
    boxes = (make_box(0), make_box(20, ignore=True), make_box(40, size=50, ignore=True))
    detected = compute_metrics(
        "detector",
        [(make_sample(boxes=boxes), [make_detection(20, 0.9), make_detection(50, 0.8), make_detection(0, 0.1)])],
    )
    classified = compute_metrics(
        "vehicle", [(make_sample(boxes=boxes), [make_classification("car"), make_classification("van", x=20)])]
    )

    assert (detected.value, detected.object_count, len(detected.outcomes)) == (1, 1, 1)
    assert (classified.value, classified.object_count) == (1, 1)
    assert compute_metrics("detector", [(make_sample(boxes=boxes[1:]), [make_detection(0, 1)])]) is None


def test_a_box_of_another_label_is_background():
    predictions = [
        (make_sample(boxes=(make_box(0), make_box(20, "van"))), [make_detection(20, 0.9), make_detection(0, 0.8)])
    ]
    assert (compute_metrics("detector", predictions).value, compute_metrics("detector", predictions, "car").value) == (
        1,
        0.5,
    )


def test_tied_scores_do_not_inflate_average_precision():
    predictions = [
        (make_sample(boxes=(make_box(0),)), [make_detection(0, 1.0)]),
        (make_sample(), [make_detection(0, 1.0)]),
    ]
    assert compute_metrics("detector", predictions).value == compute_metrics("detector", predictions[::-1]).value == 0.5


def test_a_crop_is_scored_by_its_best_object():
    predictions = [
        (make_sample(crop="positive"), [make_detection(0, 0.2), make_detection(5, 0.9)]),
        (make_sample(crop="negative"), [make_detection(0, 0.8), make_detection(5, 0.7)]),
        (make_sample(crop="positive"), [make_detection(0, 0.6)]),
        (make_sample(crop="positive"), []),
        (make_sample(crop="negative"), []),
    ]
    assert compute_metrics("detector", predictions).value == pytest.approx((1 + 2 / 3) / 3)


def test_no_detections_give_zero_average_precision():
    metrics = apply_threshold(compute_metrics("detector", [(make_sample(boxes=(make_box(0),)), [])]), 0.5)
    assert (metrics.value, metrics.secondary["recall"], metrics.interval[0]) == (0, 0, 0)
    assert build_precision_recall_curve(metrics).points == [(0, 0)]


def test_classification_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    truths = rng.choice(list("abcd"), 200).tolist()
    predicted = np.where(rng.random(200) < 0.7, truths, rng.choice(list("abcd"), 200)).tolist()
    metrics = compute_metrics("logo", make_predictions(*zip(truths, predicted, strict=True)))

    assert metrics.value == accuracy_score(truths, predicted)
    for key, score in (("accuracy", recall_score), ("precision", precision_score)):
        assert [values[key] for values in metrics.per_class.values()] == pytest.approx(
            score(truths, predicted, average=None)
        )


def test_unknown_lowers_strict_accuracy_but_not_top_1():
    metrics = compute_metrics(
        "logo",
        [(make_sample(label="a"), [make_classification("a", known=False)]), *make_predictions("aa", "ab", "ab", "ac")],
    )
    assert (metrics.value, metrics.headline_value, metrics.secondary["unknown"]) == (0.4, 0.2, 0.2)
    assert metrics.per_class["a"]["taken_for"] == "b"


def test_vehicle_prediction_is_matched_by_iou():
    car = VehiclePrediction(Rect(1, 0, 10, 10), 0.5, "vw_golf", (RankedLabel("vw_golf", 0.5),), make="vw")
    boxes = (make_box(0, "vw_polo", make="vw"), make_box(40, "fiat_uno", make="fiat"))
    metrics = compute_metrics("vehicle", [(make_sample(boxes=boxes), [make_classification("vw_polo", x=20), car])])
    assert (metrics.value, metrics.secondary["missed"], metrics.secondary["make_accuracy"]) == (0, 0.5, 0.5)


def test_right_wrong_unknown_and_missed_partition_the_objects():
    predictions = [
        *make_predictions("aa", "ab"),
        (make_sample(label="a"), [make_classification("a", known=False)]),
        (make_sample(label="a"), [make_classification("b", known=False)]),
        (make_sample(label="a"), []),
    ]
    metrics = compute_metrics("vehicle", predictions).to_json()
    for values in (metrics, metrics["per_class"]["a"]):
        rates = [values[key] for key in ("strict_accuracy", "error_rate", "unknown", "missed", "accuracy")]
        assert rates == [0.2, 0.2, 0.4, 0.2, 0.4]

    expected = "20.0% right, 20.0% wrong, 40.0% unknown, 20.0% not found"
    released_metrics = {key: metrics[key] for key in metrics.keys() - {"error_rate", "strict_interval"}}
    assert format_headline(metrics) == expected
    assert format_metrics(released_metrics).startswith(expected)


def test_calibration_error_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.random(500)
    correct = rng.random(500) < scores**2
    predictions = [
        (make_sample(label="a" if is_correct else "b"), [make_classification("a", score, known=score > 0.5)])
        for score, is_correct in zip(scores, correct, strict=True)
    ]
    accuracies, confidences = calibration_curve(correct, scores, n_bins=10, strategy="uniform")
    expected = np.average(abs(accuracies - confidences), weights=np.histogram(scores, 10, (0, 1))[0])
    assert compute_metrics("logo", predictions).secondary["calibration_error"] == pytest.approx(expected)
