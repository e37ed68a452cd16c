"""Training and batch prediction beside the same grid and bags in scikit-learn, on a directory with train/ and test/.

scikit-learn is handed finished features, and does only the grid and the final bags. Our time is the whole fit: the
features, 2DPCA in every fold, the five evaluation ensembles and calibration, through Dask and an empty Zarr store.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from benchmarks.logo_data import ingest_logos, open_empty_run, read_labelled_images
from mmr_dist.core.crops import get_image_rect
from mmr_dist.data.images import convert_to_grey
from mmr_dist.logo.augmentation import extract_augmented_matrices
from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.predictor import LogoPredictor
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.logo.transforms import crop_square
from mmr_dist.stages.logo.crops import load_crops
from mmr_dist.stages.logo.training import LogoFoldPlan, plan_folds, train_classifier
from mmr_dist.svm.ensembles import fit_subset, merge_solutions
from mmr_dist.svm.grid_search import Hyperparameters
from mmr_dist.svm.predictor import SvmEnsemble
from mmr_dist.svm.sampling import SampleTargets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    settings = LogoSettings.resolve(options.recipe)
    crop_size = MATRIX_EXTRACTORS[settings.input].crop_size

    with open_empty_run(options.workers) as run:
        logos, groups = ingest_logos(run, options.data / "train", settings)
        train_classifier(
            replace(run, seed=1), settings, logos[::8], groups[::8]
        )  # the workers import and load their kernels
        training, ours = measure_cpu_time("training", lambda: train_classifier(run, settings, logos, groups))
        predictor = training.model.predictor
        plan = plan_folds(
            np.searchsorted(training.model.labels, [b.label for b in logos]), [groups], settings, run.seed
        )
        rng = np.random.default_rng(0)
        rows = zip(
            load_crops(logos, crop_size), plan.augmentation.copy_counts, plan.augmentation.negative_counts, strict=True
        )
        features = predictor.projection(
            np.concatenate([extract_augmented_matrices(*row, settings, rng) for row in rows])
        )

    class_count = len(training.model.labels)
    hyperparameters, grid = measure_cpu_time(
        "GridSearchCV", lambda: run_peer_grid_search(features, plan, class_count, settings, options.workers)
    )
    peers, bags = measure_cpu_time(
        "Bagging", lambda: fit_peer_bagging(features, plan.targets, hyperparameters, settings, options.workers)
    )
    print(f"{len(features)} rows, {class_count} brands: training is {(grid + bags) / ours:.1f}x faster in CPU time")

    images, _ = read_labelled_images(options.data / "test")
    crops = np.array([crop_square(convert_to_grey(image), get_image_rect(image), crop_size).pixels for image in images])
    compare_prediction(
        refit_peer_bags(predictor, peers, features, plan.targets, hyperparameters, settings), peers, crops
    )
    one = measure_cpu_time("one at a time", lambda: [training.model.predict(image) for image in images])[1] / len(
        images
    )
    batch = measure_cpu_time("as a batch", lambda: training.model.predict_batch(images))[1] / len(images)
    print(f"from pixels to answers: {1000 * one:.2f} ms an image, or {1000 * batch:.2f} ms in a batch")


def measure_cpu_time[Result](title: str, function: Callable[[], Result]) -> tuple[Result, float]:
    """Also counts workers that are still running."""

    def get_cpu_seconds() -> float:
        children = psutil.Process().children(recursive=True)
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)

    started, cpu = time.perf_counter(), get_cpu_seconds()
    result = function()
    cpu = get_cpu_seconds() - cpu
    print(f"  {title}: {time.perf_counter() - started:.2f} s, {cpu:.2f} CPU s")
    return result, cpu


def run_peer_grid_search(
    features: np.ndarray, plan: LogoFoldPlan, class_count: int, settings: LogoSettings, workers: int
) -> Hyperparameters:
    accuracies = []
    for label in range(class_count):
        signs, weights = plan.targets.encode_one_vs_rest(label)
        scorable = plan.grid_mask & ~plan.targets.is_synthetic_negative
        folds = [
            (np.flatnonzero(fit & (weights > 0)), np.flatnonzero(scorable & ~fit)) for fit in plan.grid_training_masks
        ]
        grid = {"C": settings.costs, "gamma": settings.gammas}
        search = GridSearchCV(SVC(), grid, cv=folds, refit=False, n_jobs=workers).fit(features, signs)
        accuracies.append(search.cv_results_["mean_test_score"].reshape(len(settings.costs), -1))
    gamma = np.max(accuracies, axis=1).sum(axis=0).argmax()
    return Hyperparameters(
        settings.gammas[gamma], tuple(settings.costs[each[:, gamma].argmax()] for each in accuracies)
    )


def fit_peer_bagging(
    features: np.ndarray, targets: SampleTargets, hyperparameters: Hyperparameters, settings: LogoSettings, workers: int
) -> list[BaggingClassifier]:
    peers = []
    for label, c_value in enumerate(hyperparameters.c_values):
        signs, weights = targets.encode_one_vs_rest(label)
        svm = SVC(C=c_value, gamma=hyperparameters.gamma)
        bagging = BaggingClassifier(
            svm, settings.members, max_samples=settings.bag_share, n_jobs=workers, random_state=0
        )
        peers.append(bagging.fit(features[weights > 0], signs[weights > 0]))
    return peers


def refit_peer_bags(
    predictor: LogoPredictor,
    peers: list[BaggingClassifier],
    features: np.ndarray,
    targets: SampleTargets,
    hyperparameters: Hyperparameters,
    settings: LogoSettings,
) -> LogoPredictor:
    """Fit our solver on the bags that scikit-learn drew, which differ between classes."""
    fits = []
    for label, peer in enumerate(peers):
        signs, weights = targets.encode_one_vs_rest(label)
        binary = SampleTargets(np.where(signs > 0, 0, 1), np.zeros(len(signs), bool))
        class_hyperparameters = Hyperparameters(hyperparameters.gamma, (hyperparameters.c_values[label],))
        for drawn in peer.estimators_samples_:
            counts = np.bincount(np.flatnonzero(weights)[drawn], minlength=len(signs))
            fits.append(fit_subset(features, binary, counts, class_hyperparameters, settings, np.random.default_rng(0)))
    merged = merge_solutions(fits)
    coefficients = merged.coefficients.reshape(-1, len(peers), settings.members).transpose(0, 2, 1).copy()
    biases = merged.biases.reshape(len(peers), -1).T
    ensemble = SvmEnsemble(hyperparameters.gamma, features[merged.support_indices], coefficients, biases)
    return replace(predictor, ensemble=ensemble)


def compare_prediction(predictor: LogoPredictor, peers: list[BaggingClassifier], crops: np.ndarray) -> None:
    queries, shared = measure_cpu_time("features of the queries", lambda: predictor.extract_features(crops))
    predictor.ensemble.compute_decision_values(queries)
    values, ours = measure_cpu_time(
        "decision values", lambda: predictor.ensemble.compute_decision_values(queries).mean(axis=1)
    )
    expected, theirs = measure_cpu_time(
        "decision_function", lambda: [peer.decision_function(queries) for peer in peers]
    )
    print(
        f"{len(crops)} images: decision values are {theirs / ours:.0f}x faster, or "
        f"{(theirs + shared) / (ours + shared):.0f}x with the features counted on both sides; "
        f"they differ by at most {np.abs(values - np.transpose(expected)).max():.4f}"
    )


if __name__ == "__main__":
    main()
