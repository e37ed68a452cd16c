"""The keypoint classifier's accuracy on clean and perturbed crops, with label noise, and on open-set classes.

python -m benchmarks.make_model DATA [--backgrounds DIR] [--doubtful NAME...]
"""

from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from benchmarks.make_model_data import (
    EvaluationCrops,
    create_parser,
    darken_image,
    ingest_dataset,
    jitter_geometry,
    keystone_image,
    open_temporary_run,
    repaint_plate,
    roll_image,
)
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.crops import get_image_rect
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.make_model.model import ClassScores, MakeModelRecogniser
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.feature_selection import train_recogniser

SETTINGS = MakeModelSettings(features="keypoints")
PERTURBATIONS = {
    "shifted and scaled by up to 5%": jitter_geometry,
    "and turned by up to 4 degrees": partial(jitter_geometry, degrees=4),
    "rolled by 15 degrees": roll_image,
    "one side a quarter shorter": keystone_image,
    "a fifth of the light, with noise": darken_image,
    "plates repainted": repaint_plate,
}


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    test = EvaluationCrops.read(arguments.data / "test", arguments.doubtful)
    with open_temporary_run() as run:
        data = ingest_dataset(run, read_dataset(arguments.data / "train"))
        result = train_recogniser(run, SETTINGS, data)
        print(f"held out in training: top-1 {result.held_out.is_right.mean():.1%}")
        report_accuracy("as they are", result.model, test)
        report_accuracy("with the doubtful ones", result.model, replace(test, trusted=np.ones_like(test.trusted)))
        for title, perturb in PERTURBATIONS.items():
            report_accuracy(title, result.model, test.apply_transform(perturb))
        if arguments.backgrounds:
            images = [convert_to_grey(read_image(sample.uri)) for sample in read_images(arguments.backgrounds).samples]
            print(f"backgrounds: {predict_is_unknown(result.model, images).mean():.1%} of {len(images)} unknown")
        report_label_noise(run, data, test)
        report_open_set(run, data, test, result.model.labels)


def score_images(model: MakeModelRecogniser, greys: list[np.ndarray]) -> list[ClassScores]:
    return [model.score_regions(grey, [get_image_rect(grey)])[0] for grey in greys]


def predict_is_unknown(model: MakeModelRecogniser, greys: list[np.ndarray]) -> np.ndarray:
    return np.array([not scores.is_known for scores in score_images(model, greys)])


def report_accuracy(title: str, model: MakeModelRecogniser, test: EvaluationCrops) -> None:
    results = score_images(model, list(compress(test.greys, test.trusted)))
    is_right = np.array([model.labels[scores.raw_scores.argmax()] for scores in results]) == test.labels[test.trusted]
    is_known = np.array([scores.is_known for scores in results])
    print(
        f"{title}: right {(is_right & is_known).mean():.1%}, wrong {(~is_right & is_known).mean():.1%}, "
        f"unknown {(~is_known).mean():.1%}, top-1 {is_right.mean():.1%}, "
        f"mean score {np.mean([scores.scores.max() for scores in results]):.3f}",
        flush=True,
    )


def report_label_noise(run: TaskRunner, data: TrainingSet, test: EvaluationCrops) -> None:
    rng = np.random.default_rng(0)
    labels = sorted({image.sample.label for image in data.images})
    images = list(data.images)
    flipped = rng.permutation(len(images))[: len(images) // 10]
    for index in flipped:
        sample = images[index].sample
        label = str(rng.choice([label for label in labels if label != sample.label]))
        images[index] = replace(images[index], sample=replace(sample, label=label))
    result = train_recogniser(run, SETTINGS, replace(data, images=images))
    found_count = result.is_label_error[flipped].sum()
    report_accuracy(f"{len(flipped)} wrong labels", result.model, test)
    print(f"  {found_count} of them left out, and {result.is_label_error.sum() - found_count} others")


def report_open_set(run: TaskRunner, data: TrainingSet, test: EvaluationCrops, labels: tuple[str, ...]) -> None:
    open_set, known = [], []
    for fold in range(5):
        left_out = labels[fold::5]
        kept = [index for index, image in enumerate(data.images) if image.sample.label not in left_out]
        rest = replace(data, images=[data.images[index] for index in kept], groups=data.groups[kept])
        called_unknown = predict_is_unknown(train_recogniser(run, SETTINGS, rest).model, test.greys)
        is_open_set = np.isin(test.labels, left_out)
        open_set.append(called_unknown[is_open_set & test.trusted])
        known.append(called_unknown[~is_open_set & test.trusted])
    for title, folds in (("left-out", open_set), ("known", known)):
        by_fold = ", ".join(f"{fold.mean():.1%}" for fold in folds)
        print(f"a fifth of the models left out: {np.concatenate(folds).mean():.1%} of {title} ones unknown ({by_fold})")


if __name__ == "__main__":
    main()
