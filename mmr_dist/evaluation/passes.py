"""Evaluation with `--fuse`: one labelled object and one prediction for all frames of a pass."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mmr_dist.data.labels import get_group_key
from mmr_dist.evaluation.matching import match_classifications
from mmr_dist.evaluation.predictions import ImagePrediction, PredictionSet
from mmr_dist.inference.frame_fusion import fuse_predictions


def fuse_passes(predictions: PredictionSet, column: str) -> tuple[PredictionSet, list[list[int]]]:
    """Return one image for each value of `column`, and the indices of its frames. A blank value joins no pass."""
    indices_by_key: dict[str | int, list[int]] = defaultdict(list)
    for index, image in enumerate(predictions.images):
        indices_by_key[get_group_key(image.sample.columns.get(column, "")) or index].append(index)
    passes = list(indices_by_key.values())
    images = [_fuse_frames([predictions.images[index] for index in indices]) for indices in passes]
    return replace(predictions, images=images), passes


def _fuse_frames(frames: Sequence[ImagePrediction]) -> ImagePrediction:
    """Each frame contributes its widest labelled object, and the most frequent of their labels is the true one."""
    subjects = []
    for frame in frames:
        outcomes = match_classifications(frame.sample, frame.objects)
        if pairs := [(outcome.truth, outcome.prediction) for outcome in outcomes if outcome.truth]:
            subjects.append((frame, *max(pairs, key=lambda pair: pair[0].rect.width)))
    if not subjects:
        return replace(frames[0], frame_count=len(frames))
    label, make = Counter((box.label, box.make) for _, box, _ in subjects).most_common(1)[0][0]
    frame, box, _ = subjects[0]
    objects = []
    if detected := [(frame, box, prediction) for frame, box, prediction in subjects if prediction]:
        best_index, fused = fuse_predictions([prediction for _, _, prediction in detected])
        (frame, box, _), objects = detected[best_index], [fused]
    if frame.sample.label is None:
        sample = replace(frame.sample, boxes=(replace(box, label=label, make=make),))
    else:
        sample = replace(frame.sample, label=label, make=make)
    return replace(frame, sample=sample, objects=objects, frame_count=len(frames))
