"""The study's comparison of its four classifiers, make by make, over several seeds. Prints a Markdown table.

A make's metric is the study's: the accuracy of "this make or another" in 5-fold cross-validation on train/.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.logo_data import ingest_logos, open_empty_run, read_labelled_images
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.logo.training import train_classifier

CLASSIFIERS = {
    "one SVM": {"ensemble": "single"},
    "k-means": {"ensemble": "k-means"},
    **{
        f"under {fraction:.0%}": {"ensemble": "under-sampling", "negative_share": fraction}
        for fraction in (0.5, 0.75, 0.85)
    },
    "bagging": {"ensemble": "bagging"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--brands", nargs="+")
    parser.add_argument("--recipe", default="paper")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    images, truth = read_labelled_images(options.data / "test")
    with open_empty_run(options.workers) as run:
        logos, groups = ingest_logos(run, options.data / "train", LogoSettings.resolve(options.recipe), options.brands)
        labels = np.array([logo.label for logo in logos])
        makes = np.unique(labels)
        metrics = np.empty((len(makes) + 2, len(CLASSIFIERS), options.seeds))
        for column, changes in enumerate(CLASSIFIERS.values()):
            for seed in range(options.seeds):
                training = train_classifier(
                    replace(run, seed=seed), LogoSettings.resolve(options.recipe, changes), logos, groups
                )
                predicted, expected = makes[training.held_out_scores.argmax(axis=1)], labels[training.held_out]
                each = [np.mean((predicted == make) == (expected == make)) for make in makes]
                tested = makes[training.model.scores(images).argmax(axis=1)] == truth
                metrics[:, column, seed] = [*each, np.mean(predicted == expected), tested[np.isin(truth, makes)].mean()]
    print_table([*makes, "top-1, cross-validated", "top-1, test"], 100 * metrics)


def print_table(titles: list[str], metrics: np.ndarray) -> None:
    print("| |", " | ".join(CLASSIFIERS), "|")
    print("|---" * (1 + len(CLASSIFIERS)) + "|")
    for title, row in zip(titles, metrics, strict=True):
        print(f"| {title} |", " | ".join(f"{seeds.mean():.1f}" for seeds in row), "|")
    # One seed gives every classifier the same folds, so the differences are paired.
    gains = metrics[-2, 1:] - metrics[-2, 0]
    cells = [f"{gain.mean():+.1f} ± {gain.std(ddof=1) / np.sqrt(len(gain)):.1f}" for gain in gains]
    print("| cross-validated gain on one SVM, ± standard error | |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
