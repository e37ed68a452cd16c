from dataclasses import replace

import numpy as np

from mmr_dist.core.results import Rect
from mmr_dist.data.demo.datasets import write_logos
from mmr_dist.data.reading import read_dataset
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.logo import training
from mmr_dist.stages.logo.crops import LogoSample, load_crops
from mmr_dist.stages.logo.fit import create_extractors

FAST_SETTINGS = LogoSettings(folds=2, grid_folds=2, members=2)


def ingest_logos(run, directory, settings=FAST_SETTINGS):
    (data,) = ingest_training_sets(run, read_dataset(directory), None, create_extractors(settings))
    return [LogoSample(image, 0, image.sample.label) for image in data.images]


def test_augmented_samples_and_groups_never_leak_across_folds():
    labels, groups = np.arange(90) % 3, np.arange(90) // 2
    plan = training.plan_folds(labels, [groups], LogoSettings(grid_rows=300), seed=0)
    row_groups = groups[plan.augmentation.image_indices]
    assert (len(plan.training_masks), len(plan.grid_training_masks), plan.grid_mask.sum()) == (6, 10, 300)
    for fits, rows in ((plan.training_masks[1:], plan.training_masks[0]), (plan.grid_training_masks, plan.grid_mask)):
        np.testing.assert_array_equal(np.sum(fits, axis=0), rows * (len(fits) - 1))
        for fitted in fits:
            assert not set(row_groups[fitted]) & set(row_groups[rows & ~fitted])


def test_a_folds_projection_from_many_blocks_is_that_of_its_own_images_alone(run, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_SAMPLES_PER_BLOCK", 5)
    settings = LogoSettings.resolve("paper", {"folds": 2, "components": 1})
    logos = ingest_logos(run, write_logos(tmp_path / "data", 2, 6), settings)
    plan = training.plan_folds(np.arange(12) % 2, [np.arange(12)], settings, seed=0)
    matrix_blocks = training._extract_matrices(run, settings, logos, plan)
    projected = training.tasks.project_features(
        matrix_blocks, 1, plan.training_masks[1], plan.targets[plan.training_masks[1]], settings
    )

    fold_images = load_crops(logos, MATRIX_EXTRACTORS["pixels"].crop_size)[plan.training_masks[1]] / 255
    axis = np.linalg.svd((fold_images - fold_images.mean(axis=0)).reshape(-1, 32))[2][0]
    assert len(matrix_blocks.blocks) == 3
    np.testing.assert_allclose(np.abs(projected["column_axes"][:, 0]), np.abs(axis), atol=1e-3)
    np.testing.assert_allclose(1 / projected["scale"], np.ptp(fold_images @ axis, axis=0), atol=1e-2)


def test_cross_validation_accuracy_is_chance_on_random_labels(run, tmp_path):
    distinct = ingest_logos(run, write_logos(tmp_path / "data", 1, 30))
    duplicates = [replace(logo, label="abc"[number % 3]) for number, logo in enumerate(distinct) for _ in range(2)]
    result = training.train_classifier(run, FAST_SETTINGS, duplicates, np.arange(60) // 2, second_groups=np.arange(60))
    truth = np.arange(60) // 2 % 3
    assert np.mean(result.held_out_scores.argmax(axis=1) == truth) < 0.6
    is_split = training.assign_folds(np.arange(60), truth, 2, run.seed).reshape(30, 2).sum(axis=1).repeat(2) == 1
    assert np.mean(result.second_scores.argmax(axis=1)[is_split] == truth[is_split]) > 0.9


def test_region_selects_part_of_stored_crop(run, tmp_path):
    (logo,) = ingest_logos(run, write_logos(tmp_path / "data", 1, 1, size=96))
    full, corner = load_crops([logo], 48)[0], load_crops([replace(logo, region=Rect(48, 0, 48, 48))], 24)[0]
    np.testing.assert_array_equal(corner, full[:24, 24:])


def test_wrong_labels_are_listed_and_do_not_raise_the_threshold(run, tmp_path):
    logos = ingest_logos(run, write_logos(tmp_path / "data", 3, 16))
    wrong = next(logo.label for logo in logos if logo.label != logos[0].label)
    logos[0] = replace(logos[0], label=wrong)

    result = training.train_classifier(run, FAST_SETTINGS.model_copy(update={"folds": 4}), logos, np.arange(48))

    assert result.label_errors.tolist() == [0]
    assert np.mean(result.held_out_scores.max(axis=1) >= result.model.min_score) > 0.9
