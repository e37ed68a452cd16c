from mmr_dist.stages.sampling import select_first_per_class


def test_largest_classes_are_truncated_first():
    labels = "abaacabaab"
    assert select_first_per_class(labels, 10).tolist() == list(range(10))
    assert select_first_per_class(labels, 5).tolist() == [0, 1, 2, 4, 6]
    assert select_first_per_class(labels, 5, min_class_count=3).tolist() == [0, 1, 2, 3, 4, 6, 9]
