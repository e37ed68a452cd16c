"""Accuracy, calibration and "unknown" on a directory that holds train/ and test/."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.logo_data import ingest_logos, open_empty_run, read_labelled_images
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.logo.training import train_classifier

LEFT_OUT_COUNT = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--closed-set", action="store_true", help="skip the runs that leave makes out")
    options = parser.parse_args()
    settings = LogoSettings.resolve(options.recipe)
    images, truth = read_labelled_images(options.data / "test")
    with open_empty_run(options.workers) as run:
        report_accuracy(run, options.data / "train", settings, images, truth)
        if not options.closed_set:
            report_unknown(run, options.data / "train", settings, images, truth)


def report_accuracy(
    run: TaskRunner, directory: Path, settings: LogoSettings, images: list[np.ndarray], truth: np.ndarray
) -> None:
    logos, groups = ingest_logos(run, directory, settings)
    training = train_classifier(run, settings, logos, groups)
    labels = np.array(training.model.labels)
    reported = labels[training.held_out_scores.argmax(axis=1)] == [logos[index].label for index in training.held_out]
    scores = training.model.scores(images)
    best, is_correct = scores.max(axis=1), labels[scores.argmax(axis=1)] == truth
    tenths = np.array_split(np.argsort(best), 10)
    error = sum(abs(np.sum(is_correct[tenth] - best[tenth])) for tenth in tenths) / len(best)
    print(f"top-1 {is_correct.mean():.1%} of {len(is_correct)}; training reported {reported.mean():.1%}")
    print(f"mean score {best.mean():.1%}; calibration error {error:.1%}")
    is_named = best >= training.model.min_score
    right, wrong = np.mean(is_named & is_correct), np.mean(is_named & ~is_correct)
    print(f"right {right:.1%}, wrong {wrong:.1%}, unknown {1 - right - wrong:.1%}")


def report_unknown(
    run: TaskRunner, directory: Path, settings: LogoSettings, images: list[np.ndarray], truth: np.ndarray
) -> None:
    """Leave out each three makes of a fixed shuffle in turn, and pool the answers."""
    makes = np.random.default_rng(0).permutation(np.unique(truth)).tolist()
    open_set, known = [], []
    for first in range(0, len(makes) - LEFT_OUT_COUNT + 1, LEFT_OUT_COUNT):
        left_out = makes[first : first + LEFT_OUT_COUNT]
        model = train_classifier(
            run, settings, *ingest_logos(run, directory, settings, set(makes) - set(left_out))
        ).model
        unknown = np.array([prediction.label is None for prediction in model.predict_batch(images)])
        open_set.append(unknown[np.isin(truth, left_out)])
        known.append(unknown[~np.isin(truth, left_out)])
        print(f"without {', '.join(left_out)}: unknown for {open_set[-1].mean():.1%}, and {known[-1].mean():.1%}")
    pooled = [np.concatenate(flags).mean() for flags in (open_set, known)]
    print(f"unknown for {pooled[0]:.1%} of the left-out makes' logos and {pooled[1]:.1%} of the known ones")


if __name__ == "__main__":
    main()
