from types import SimpleNamespace

import numpy as np

from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.stages.make_model.crops import LabelledCrop
from mmr_dist.stages.make_model.sampling import order_by_group_diversity, sample_negatives


def create_crop(label, number, group=0):
    return LabelledCrop(
        ImageRef(f"{label}/{number}", "", SimpleNamespace(), 1, 1, None, ()), 0, str(label), group, None
    )


def test_every_vehicle_comes_before_a_second_photo_of_any():
    crops = [create_crop("a", number, group=min(number, 3)) for number in range(30)]
    assert {chosen.group for chosen in order_by_group_diversity(crops, 0)[:4]} == {0, 1, 2, 3}
    assert order_by_group_diversity(crops[::-1], 0) == order_by_group_diversity(crops, 0)


def test_negatives_are_bounded_and_start_with_the_most_similar_class():
    centroids = np.random.default_rng(0).normal(size=(200, 50))
    centroids[7] = centroids[150] + 0.01
    negatives = sample_negatives(
        [[create_crop(model, number) for number in range(12)] for model in range(200)], centroids, 0
    )
    assert {len(set(class_negatives)) for class_negatives in negatives} == {32}
    labels = [negative.label for negative in negatives[7]]
    assert labels[0] == "150" and labels.count("150") == 3 and "7" not in labels
