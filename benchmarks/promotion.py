"""How often the promotion gate rejects an equally good version, and how often it catches a worse one.

    python -m benchmarks.promotion KIND DATA [--versions N] [--home DIRECTORY]

DATA has train/ and test/. The versions differ only in their seed. Each is gated against every other one, with the
default rule. A worse version is the same one with all predictions of one class, or of 5% of the images, made unknown.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.cluster.local import start_local_cluster
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.workers import connect_to_scheduler
from mmr_dist.core.model import Model
from mmr_dist.core.storage import Directory
from mmr_dist.data.reading import read_dataset
from mmr_dist.evaluation.evaluator import Evaluator, LocalExecutor
from mmr_dist.evaluation.predictions import PredictionSet
from mmr_dist.evaluation.promotion_rule import PromotionRule
from mmr_dist.evaluation.regressions import VersionOutcomes
from mmr_dist.store.cache import FeatureStore
from tests.pipelines.helpers import train_logo as train_without_prefect

RULE = PromotionRule()
NIGHT_COUNT, SEQUENCE_COUNT = 30, 20


def train_versions(kind: str, data: Path, home: Path, count: int) -> list[Model]:
    """Versions that `home` already has are reused."""
    if missing_seeds := range(Registry(home).get_latest_version("model") or 0, count):
        with start_local_cluster(1) as scheduler, connect_to_scheduler(scheduler, 1) as client:
            runner = TaskRunner(client, FeatureStore(Directory.from_location(home / "unused")))
            for seed in missing_seeds:
                train_without_prefect(runner, data, home, kind=kind, settings={}, seed=seed)
    return [mmr_dist.load(f"model:{version}", home).model for version in range(1, count + 1)]


def measure_nightly_rejections(versions: list[VersionOutcomes], rng: np.random.Generator) -> float:
    """Gate random sequences of versions, with a baseline. Drawing the production version again is not counted."""
    rejected = []
    for _ in range(SEQUENCE_COUNT):
        production = baseline = versions[rng.integers(len(versions))]
        for index in rng.integers(len(versions), size=NIGHT_COUNT):
            if (candidate := versions[index]) is not production:
                references = [production] if baseline is production else [production, baseline]
                rejected.append(bool(RULE.find_violations(candidate, references)))
                if not rejected[-1]:
                    production = candidate
                    baseline = candidate if RULE.replaces_baseline(candidate, baseline) else baseline
    return float(np.mean(rejected))


def degrade_version(model: Model, predictions: PredictionSet, indices: np.ndarray) -> VersionOutcomes:
    """A detector loses its detections on the images at `indices`, and a classifier answers unknown."""
    images = list(predictions.images)
    for index in indices:
        objects = [replace(found, label=None) for found in images[index].objects if found.ranking]
        images[index] = replace(images[index], objects=objects)
    return VersionOutcomes.from_predictions("degraded", model, replace(predictions, images=images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind")
    parser.add_argument("data", type=Path)
    parser.add_argument("--versions", type=int, default=8)
    parser.add_argument("--home", type=Path)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        models = train_versions(options.kind, options.data / "train", options.home or Path(directory), options.versions)
    evaluator = Evaluator(LocalExecutor(), read_dataset(str(options.data / "test")))
    versions = [
        VersionOutcomes.from_predictions(f"seed {seed}", model, evaluator.predict(model, "Testing"))
        for seed, model in enumerate(models)
    ]
    scores = [version.metrics.headline_value for version in versions]
    print("Scores:", " ".join(f"{score:.1%}" for score in scores))

    violations = [RULE.find_violations(candidate, [production]) for candidate, production in permutations(versions, 2)]
    print(*(causes for causes in violations if causes), sep="\n")
    print(f"Equally good, rejected: {sum(map(bool, violations))} of {len(violations)} pairs")
    print(f"  with tolerance = 0.005: {np.mean([old - new > 0.005 for new, old in permutations(scores, 2)]):.0%}")
    print(f"  night after night: {measure_nightly_rejections(versions, rng):.1%}")

    lost_images, lost_class = [], []
    for index, (model, version) in enumerate(zip(models, versions, strict=True)):
        production, image_count = [versions[index - 1]], len(version.predictions.images)
        for _ in range(10):
            indices = rng.choice(image_count, round(0.05 * image_count), replace=False)
            lost_images.append(RULE.find_violations(degrade_version(model, version.predictions, indices), production))
        for label in np.unique(version.labels):
            indices = version.image_indices[version.labels == label]
            lost_class.append(RULE.find_violations(degrade_version(model, version.predictions, indices), production))
    print(f"One class lost, rejected: {np.mean(list(map(bool, lost_class))):.0%}")
    print(f"5% of the images lost, rejected: {np.mean(list(map(bool, lost_images))):.0%}")


if __name__ == "__main__":
    main()
