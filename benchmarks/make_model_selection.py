"""The paper's experiments beside ours: accuracy by rounds, by the fraction selected and by matcher.

python -m benchmarks.make_model_selection DATA [--scenes PHOTOS] [--only PART...] [--doubtful NAME...]
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.make_model_data import (
    EvaluationCrops,
    create_parser,
    fit_without_folds,
    ingest_dataset,
    jitter_geometry,
    open_temporary_run,
)
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.data.reading import read_dataset
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.make_model.framing import grid_to_pixels
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.keypoint_tasks import read_pool

EXPERIMENTS = ("matchers", "rounds", "shares", "one-percent", "seeds")
ORDERS = ("lowest-entropy", "highest-entropy", "random")
UNALIGNED = {"align": False}  # compares the selections alone, without the view search


@dataclass(frozen=True)
class SelectionExperiment:
    run: TaskRunner
    data: TrainingSet
    test: EvaluationCrops

    def measure_top_1(self, recipe: str, **settings: object) -> str:
        if settings.get("keep") == 1 or settings.get("selection") == "random":
            settings["rounds"] = 1  # the weights decide nothing
        keypoint_fit = fit_without_folds(self.run, MakeModelSettings.resolve(recipe, settings | UNALIGNED), self.data)
        return f"{self.test.compute_top_1(self.test.find_errors(keypoint_fit)):.1f}"


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--scenes", type=Path, help="whole photos, each with one labelled front")
    options.add_argument("--only", nargs="*", choices=EXPERIMENTS, default=EXPERIMENTS)
    arguments = options.parse_args()
    with open_temporary_run() as run:
        data = ingest_dataset(run, read_dataset(arguments.data / "train"), arguments.backgrounds)
        experiment = SelectionExperiment(run, data, EvaluationCrops.read(arguments.data / "test", arguments.doubtful))
        if "matchers" in arguments.only:
            for matcher, published in (("nearest", "82 / 83"), ("area", "91 / not given")):
                quarter, everything = (
                    experiment.measure_top_1("paper", matcher=matcher, keep=keep) for keep in (0.25, 1)
                )
                print(f"paper, {matcher}, 25% / all: {quarter} / {everything} (published: {published})", flush=True)
        if "rounds" in arguments.only:
            for rounds in (1, 10, 50, 200):
                print(
                    f"paper, 5%, {rounds} rounds: {experiment.measure_top_1('paper', keep=0.05, rounds=rounds)}",
                    flush=True,
                )
        if "shares" in arguments.only:
            for recipe, keep in (("paper", 0.01), ("paper", 0.05), ("paper", 0.25), ("default", 0.003)):
                metrics = ", ".join(
                    f"{order} {experiment.measure_top_1(recipe, keep=keep, selection=order)}" for order in ORDERS
                )
                print(f"{recipe}, {keep:.1%}: {metrics}", flush=True)
        if "one-percent" in arguments.only:
            report_one_percent(experiment)
        if "seeds" in arguments.only:
            metrics = [replace(experiment, run=replace(run, seed=seed)).measure_top_1("default") for seed in range(5)]
            print(f"default, by seed: {', '.join(metrics)}", flush=True)
        if arguments.scenes:
            report_keypoint_locations(run, arguments.scenes, arguments.backgrounds)


def report_one_percent(experiment: SelectionExperiment) -> None:
    tests = (experiment.test, experiment.test.apply_transform(jitter_geometry))
    for order in ("lowest-entropy", "random"):
        settings = MakeModelSettings.resolve("default", {"keep": 0.01, "selection": order, **UNALIGNED})
        fits = [fit_without_folds(replace(experiment.run, seed=seed), settings, experiment.data) for seed in range(5)]
        for title, test in zip(("clean", "shifted"), tests, strict=True):
            errors = [int(test.find_errors(keypoint_fit)[test.trusted].sum()) for keypoint_fit in fits]
            top_1 = 100 * (1 - np.mean(errors) / test.trusted.sum())
            print(f"default, 1%, {order}, {title}: top-1 {top_1:.1f}, errors by seed {errors}", flush=True)


def report_keypoint_locations(run: TaskRunner, photos: Path, backgrounds: Path | None) -> None:
    """Trains on whole photos, and uses their boxes only to see where the keypoints lie."""
    dataset = read_dataset(photos)
    boxes = {sample.uri: sample.boxes[0].rect for sample in dataset.samples}
    samples = tuple(replace(sample, label=sample.boxes[0].label, boxes=()) for sample in dataset.samples)
    data = ingest_dataset(run, replace(dataset, layout="classes", samples=samples), backgrounds)
    for recipe in ("paper", "default"):
        keypoint_fit = fit_without_folds(run, MakeModelSettings.resolve(recipe, {"keep": 0.05, "spread": False}), data)
        inside, lowest = [], []
        for source_crops, selection in zip(keypoint_fit.source_crops, keypoint_fit.selections, strict=True):
            pool = read_pool(selection)
            sizes = np.array([front.region[2:] for front in source_crops])[pool.source_index]
            fronts = np.array([boxes[front.image.sample.uri] for front in source_crops])[pool.source_index]
            points = (
                grid_to_pixels(pool.positions) / keypoint_fit.fold_classifiers.extractor.size * sizes - fronts[:, :2]
            )
            inside.append(((points >= 0) & (points < fronts[:, 2:])).all(axis=1))
            lowest.append(inside[-1][pool.is_selected])
        pooled_fraction, selected_fraction = np.concatenate(inside).mean(), np.concatenate(lowest).mean()
        print(
            f"{recipe}, on the front: {pooled_fraction:.1%} of all, {selected_fraction:.1%} of the lowest 5%",
            flush=True,
        )


if __name__ == "__main__":
    main()
