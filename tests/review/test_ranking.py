import numpy as np

from mmr_dist.core.results import Prediction, Rect
from mmr_dist.inference.passes import create_row
from mmr_dist.review import clustering
from mmr_dist.review.candidates import ReviewCandidate
from mmr_dist.review.ranking import rank_candidates


def create_candidates(sizes, unknown_classes):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(len(sizes), 64))
    return [
        ReviewCandidate(
            create_row(f"{index}/{number}"),
            Prediction(Rect(0, 0, 1, 1), *((0.1, None) if index in unknown_classes else (0.95, str(index)))),
            centres[index] + 0.5 * rng.normal(size=64),
        )
        for index, size in enumerate(sizes)
        for number in range(size)
    ]


def get_class(candidate):
    return int(candidate.row.image.partition("/")[0])


def test_unknown_classes_form_clusters_and_are_selected_first():
    result = rank_candidates(create_candidates([12, 20, 1, *[10] * 6], {0, 1, 2}), 10)

    assert [list(map(get_class, members)) for members in result.clusters] == [[1] * 20, [0] * 12]
    assert sorted(get_class(item.candidate) for item in result.selected) == [0] * 5 + [1] * 5


def test_objects_outside_the_fitted_sample_join_their_cluster(monkeypatch):
    monkeypatch.setattr(clustering, "_MAX_FITTED_SAMPLES", 50)
    result = rank_candidates(create_candidates([40, 60, *[10] * 6], {0, 1}), 1)
    assert [list(map(get_class, members)) for members in result.clusters] == [[1] * 60, [0] * 40]


def test_each_candidate_is_selected_once():
    for sizes in ([1], [2], [3, 3]):
        selected = rank_candidates(create_candidates(sizes, {0}), 100).selected
        assert len({item.candidate.row.image for item in selected}) == len(selected) == sum(sizes)
