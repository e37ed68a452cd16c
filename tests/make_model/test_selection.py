from functools import cache

import numpy as np
import pytest

from mmr_dist.core.crops import resize_image
from mmr_dist.make_model.entropy import rank_by_entropy
from mmr_dist.make_model.match_features import compute_match_features
from mmr_dist.make_model.matching import SearchConfig
from mmr_dist.make_model.one_vs_rest import NO_FOLD, OneVsRestSet, order_by_spacing
from mmr_dist.make_model.selection import _select_complementary, select_class_keypoints
from mmr_dist.make_model.settings import MakeModelSettings
from tests.make_model.synthetic import FRAME_SIZE, create_sample, draw_grey_front, get_extractor

SEARCH = SearchConfig.with_pose(get_extractor().grid, 0.12)
CLUTTER_WIDTH = FRAME_SIZE[0] // 2


def create_cluttered_sample(model, number):
    """The left half is a random texture."""
    pixels = draw_grey_front(model, number).copy()
    texture = np.random.default_rng(number).integers(0, 256, (12, 16), np.uint8)
    pixels[:, :CLUTTER_WIDTH] = resize_image(texture, (CLUTTER_WIDTH, FRAME_SIZE[1]))
    return create_sample(model, number, pixels)


@cache
def get_negatives():
    return [create_sample(model, number) for model in (1, 3, 6) for number in range(3)]


@cache
def get_samples_and_features():
    samples = OneVsRestSet(
        get_extractor(), [create_cluttered_sample(0, number) for number in range(5)], get_negatives()
    )
    return samples, compute_match_features(samples, SEARCH, [NO_FOLD])[0]


def run_selection(recipe="default", **settings):
    return select_class_keypoints(
        *get_samples_and_features(), NO_FOLD, MakeModelSettings.resolve(recipe, settings), np.random.default_rng(0)
    )


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_entropies_do_not_collapse_into_ties(recipe):
    entropy = run_selection(recipe).entropy
    assert np.unique(entropy, return_counts=True)[1].max() < 0.25 * len(entropy)
    assert len(np.unique(entropy)) > 0.2 * len(entropy)


@pytest.mark.parametrize("scale", ["mean", "largest"])
def test_entropies_do_not_collapse_among_many_keypoints(scale):
    rng = np.random.default_rng(0)
    is_positive = np.arange(50_000) < 20_000
    quality = rng.random(50_000) * is_positive
    binned = np.clip(128 + 60 * quality + rng.normal(0, 20, (32, 50_000)), 0, 255).astype(np.uint8)
    ranking = rank_by_entropy(binned, is_positive, rounds=30, bins=500, scale=scale)
    # Keypoints that every stump gets right have one history, so some must tie.
    assert len(np.unique(ranking.entropy)) > 1000 and (ranking.entropy == ranking.entropy.min()).mean() < 0.25
    assert quality[ranking.order[:1000]].mean() > 0.7 > 0.4 > quality[ranking.order[-1000:]].mean()


def test_the_lowest_entropies_lie_on_the_car_and_the_highest_on_clutter():
    def compute_fraction_on_car(selection):
        chosen = run_selection(keep=0.1, spread=False, selection=selection)
        return (
            get_samples_and_features()[0].pool.keypoints.positions[chosen.pool[chosen.is_selected], 0]
            >= CLUTTER_WIDTH / 4
        ).mean()

    assert (
        compute_fraction_on_car("lowest-entropy")
        > compute_fraction_on_car("random")
        > compute_fraction_on_car("highest-entropy") + 0.2
    )


@pytest.mark.parametrize("keep", [1e-6, 0.01, 0.25, 1])
def test_keep_is_a_fraction_of_the_pool(keep):
    chosen = run_selection(keep=keep)
    assert len(chosen.selected.descriptors) == chosen.is_selected.sum() == max(1, round(keep * len(chosen.pool)))


def test_a_held_out_front_changes_nothing_in_the_fit_that_scores_it():
    def fit(positive_class, negative_class):
        positives = [create_sample(0, 0), create_sample(0, 1), create_sample(positive_class, 2)]
        samples = OneVsRestSet(get_extractor(), positives, [*get_negatives()[:2], create_sample(negative_class, 2)])
        return select_class_keypoints(
            samples, compute_match_features(samples, SEARCH, [2])[0], 2, MakeModelSettings(), np.random.default_rng(0)
        )

    first, second = fit(0, 1).selected, fit(9, 12).selected
    assert np.array_equal(first.descriptors, second.descriptors) and np.array_equal(first.positions, second.positions)
    assert first.offset == second.offset


def test_same_group_samples_do_not_affect_match_features():
    def compute_features(copy):
        samples = OneVsRestSet(
            get_extractor(), [create_sample(0, 0), create_sample(0, 1), copy._replace(group=0)], get_negatives()[:3]
        )
        return compute_match_features(samples, SEARCH, [NO_FOLD])[0].binned[:, samples.pool.sample_indices == 0]

    assert np.array_equal(compute_features(create_sample(0, 0)), compute_features(create_sample(5, 0)))


def test_spacing_order_defers_close_neighbors():
    positions = np.array([[0, 0], [1, 0], [9, 0], [9, 1], [20, 0]], np.float32)
    assert order_by_spacing(positions, 3.0).tolist() == [0, 2, 4, 1, 3]


def test_selection_prefers_uncorrelated_keypoint_to_redundant_one():
    rng = np.random.default_rng(0)
    positives, negatives = (rng.normal(0, 0.05, (20, 2))[:, [0, 0, 1]] for _ in range(2))
    positions = np.array([[10, 5], [11, 5], [35, 25]], np.float32)
    assert _select_complementary(positives + np.array([0.6, 0.58, 0.45]), negatives, positions, 79, 2).tolist() == [
        0,
        2,
    ]
