import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmr_dist.core.hashing import create_rng
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.deduplication import search
from mmr_dist.data.demo.scenes import draw_background
from mmr_dist.data.splits import assign_folds, find_groups, find_unsplittable_labels
from tests.data.synthetic_images import (
    PERTURBATIONS,
    create_fixed_camera_images,
    create_logos,
    fingerprint_images,
    transform_image,
)


@pytest.mark.parametrize("change", PERTURBATIONS)
def test_only_near_duplicates_share_a_group(change):
    originals = create_logos(40)
    groups = find_groups(*fingerprint_images([*originals, *map(PERTURBATIONS[change], originals)]))
    assert np.array_equal(groups[:40], groups[40:])
    assert len(set(groups)) >= 37


def test_large_duplicate_cluster_is_one_group():
    copies = [
        transform_image(rgb, shift, 0)
        for rgb in create_logos(4)
        for shift in np.repeat([-0.05, 0.05], 15) + np.arange(30) / 5000
    ]
    groups = find_groups(*fingerprint_images(copies)).reshape(4, 30)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == 4


def test_approximate_search_finds_duplicates(monkeypatch):
    monkeypatch.setattr(search, "_MAX_CELL_SIZE", 64)
    monkeypatch.setattr(search, "_MEAN_CELL_SIZE", 16)
    originals = create_logos(100)
    groups = find_groups(*fingerprint_images([*originals, *map(PERTURBATIONS["shifted"], originals)]))
    assert (groups[:100] == groups[100:]).mean() >= 0.97


def test_search_memory_is_linear_in_the_image_count():
    def measure_peak_bytes(count):
        descriptors = np.random.default_rng(0).standard_normal((count, 4), np.float32)
        descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
        indices = np.arange(count)
        tracemalloc.start()
        next(search._probe_cells(descriptors, indices, indices))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(80_000) < 5 * measure_peak_bytes(20_000)


def test_consecutive_frames_share_a_group():
    streets = [draw_background(create_rng(0, street), (400, 200)) for street in range(8)]
    frames = [street[20 + 6 * step : 130 + 6 * step, 30 * step :][:, :200] for street in streets for step in range(4)]
    groups = find_groups(*fingerprint_images(frames, [{"boxes": (Box(Rect(9, 9, 30, 30), "can"),)}] * len(frames)))
    by_street = groups.reshape(8, 4)
    assert (by_street[:, 1:] == by_street[:, :-1]).mean() >= 0.85
    assert len(set(groups)) >= 6


def test_fixed_camera_images_are_grouped_by_object():
    images, fields = create_fixed_camera_images(24)
    x, y, width, height = map(int, fields[0]["boxes"][0].rect)
    composite = images[1].copy()
    composite[5 : 5 + height, 5 : 5 + width] = images[0][y : y + height, x : x + width]
    second_shot = {"boxes": (Box(Rect(5, 5, width, height), "car"),)}
    groups = find_groups(*fingerprint_images([*images, composite], [*fields, second_shot]))
    assert len(set(groups[:24])) >= 22
    assert groups[24] == groups[0]


def test_group_values_merge_transitively():
    fields = [
        {"group": "ab 1"},
        {"group": "AB1", "additional_groups": ("cd2",)},
        {"group": "cd2"},
        {"group": "ef3"},
        {},
    ]
    groups = find_groups(*fingerprint_images(create_logos(5), fields))
    assert groups[0] == groups[1] == groups[2] and len(set(groups)) == 3


def test_group_ids_are_independent_of_file_order():
    images = [*create_logos(30), *map(PERTURBATIONS["shifted"], create_logos(10)), create_logos(1)[0]]
    order = np.random.default_rng(0).permutation(len(images))
    shuffled = find_groups(*fingerprint_images([images[index] for index in order]))
    assert np.array_equal(shuffled, find_groups(*fingerprint_images(images))[order])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_blank_and_tiny_images(count):
    blanks = [np.full((1, 2, 3), shade, np.uint8) for shade in range(count)]
    assert sorted(find_groups(*fingerprint_images(blanks))) == list(range(count))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from("abc")), min_size=1), st.integers(2, 6))
def test_folds_are_nonempty_and_preserve_groups(rows, count):
    groups, labels = map(np.array, zip(*rows, strict=True))
    fold = assign_folds(groups, labels, count, seed=0)
    assert len(set(zip(groups, fold, strict=True))) == len(set(groups))
    assert set(fold) == set(range(min(count, len(set(groups)))))


def test_folds_are_stratified_and_seeded():
    groups, labels = np.arange(33), ["a"] * 20 + ["b"] * 10 + ["c"] * 3
    fold = assign_folds(groups, labels, 5, seed=0)
    assert (list(np.bincount(fold[:20])), list(np.bincount(fold[20:30])), len(set(fold[30:]))) == ([4] * 5, [2] * 5, 3)
    assert np.array_equal(fold[::-1], assign_folds(groups[::-1], labels[::-1], 5, seed=0))
    assert not np.array_equal(fold, assign_folds(groups, labels, 5, seed=1))


def test_a_label_in_one_group_cannot_be_split():
    assert find_unsplittable_labels(np.array([0, 0, 1, 2]), ["a", "a", "b", "b"]) == ["a"]
