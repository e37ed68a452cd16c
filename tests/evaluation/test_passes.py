from mmr_dist.evaluation.passes import fuse_passes
from mmr_dist.evaluation.predictions import ImagePrediction, PredictionSet
from tests.evaluation.factories import make_box, make_classification, make_sample


def test_pass_uses_the_widest_box_and_the_majority_label_and_is_missed_only_without_any_detection():
    def make_frame(pass_id, label, *objects):
        sample = make_sample(boxes=(make_box(50, "background", size=5), make_box(0, label)), columns={"pass": pass_id})
        return ImagePrediction(sample, list(objects), "", None)

    frames = [
        make_frame("1", "golf"),
        make_frame("1", "typo", make_classification("golf")),
        make_frame("1", "golf", make_classification("polo", 0.2, known=False)),
        make_frame("2", "polo"),
    ]
    fused, passes = fuse_passes(PredictionSet("vehicle", None, frames, []), "pass")
    per_class = fused.compute_metrics().per_class

    assert passes == [[0, 1, 2], [3]]
    assert {label: (rates["strict_accuracy"], rates["missed"]) for label, rates in per_class.items()} == {
        "golf": (1, 0),
        "polo": (0, 1),
    }
