"""Models that were left out of training: are they unknown, is their make right, and what does `verify` say?

python -m benchmarks.vehicle_unknown DATA BUNDLE [--part train] [--folds N] [--ablate-logo]

Each fifth of the models of DATA/scenes is left out in turn. The fronts are found by the detector of BUNDLE, which was
trained on them all. `--part train` scores the left-out models' training photos, and so leaves the test photos unseen.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from benchmarks.vehicle import LabelledImages, load_bundle, read_labelled_images
from mmr_dist.cluster.runner import TaskRunner, open_local_runner
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.main_object import select_main_prediction
from mmr_dist.data.dataset import Dataset
from mmr_dist.data.reading import read_dataset
from mmr_dist.evaluation.verification import compute_verification_rates
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.stages.vehicle.fit import create_extractors, fit
from mmr_dist.vehicle.model import VehicleRecogniser
from mmr_dist.vehicle.settings import VehicleSettings

FOLDS = 5

Outcomes = dict[str, list[float]]


def fit_without(run: TaskRunner, data: Dataset, left_out: set[str], settings: VehicleSettings) -> VehicleRecogniser:
    """Fit without the models in `left_out`, and without a detector."""
    subset = replace(data, samples=tuple(sample for sample in data.samples if sample.boxes[0].label not in left_out))
    return cast(
        VehicleRecogniser,
        fit(run, settings, *ingest_training_sets(run, subset, None, create_extractors(settings)[:2])).model,
    )


def count_outcomes(model: VehicleRecogniser, images: LabelledImages, outcomes: Outcomes) -> None:
    for sample, rgb in images:
        box, cars = sample.boxes[0], model.predict(rgb)
        car = select_main_prediction(cars)
        for kind, rates in compute_verification_rates(model, [(sample, cars)]).items():
            for verdict in ("match", "mismatch"):
                outcomes[f"{kind}: {verdict}"].append(rates[verdict])
        make, ranking = (car.make, car.make_ranking) if car else (None, ())
        if box.make in model.makes:
            outcomes["known make: first in the ranking"].append(bool(ranking) and ranking[0].label == box.make)
            outcomes["known make: answered, and right"].append(make == box.make)
            outcomes["known make: answered, and wrong"].append(make not in (None, box.make))
        else:
            outcomes["unknown make: answered"].append(make is not None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle")
    parser.add_argument("--part", choices=["train", "test"], default="test")
    parser.add_argument("--folds", type=int, default=FOLDS, help="how many of the five to run")
    parser.add_argument("--ablate-logo", action="store_true", help="also train without the logo step")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    full_model, data = load_bundle(arguments.bundle), read_dataset(arguments.data / "scenes/train")
    images = read_labelled_images(arguments.data / "scenes" / arguments.part)
    labels = create_rng(0, "left out").permutation(full_model.labels).tolist()
    outcomes_by_variant: dict[bool, Outcomes] = {True: defaultdict(list)}
    if arguments.ablate_logo:
        outcomes_by_variant[False] = defaultdict(list)
    with tempfile.TemporaryDirectory() as store, open_local_runner(store, arguments.workers) as run:
        for left_out in (set(labels[fold::FOLDS]) for fold in range(arguments.folds)):
            for use_logo, outcomes in outcomes_by_variant.items():
                model = fit_without(
                    run,
                    data,
                    left_out,
                    VehicleSettings.resolve(overrides={"use_logo": use_logo, "features": "keypoints"}),
                )
                open_set_images = [image for image in images if image[0].boxes[0].label in left_out]
                count_outcomes(replace(model, detector=full_model.detector), open_set_images, outcomes)
    print("metric | cars | with the logo" + " | without" * arguments.ablate_logo)
    for name, values in sorted(outcomes_by_variant[True].items()):
        rates = [f"{np.mean(outcomes[name]):.1%}" for outcomes in outcomes_by_variant.values()]
        print(name, len(values), *rates, sep=" | ")


if __name__ == "__main__":
    main()
