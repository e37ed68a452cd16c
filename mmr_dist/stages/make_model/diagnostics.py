"""Diagnostic arrays for the report: one class's keypoints on one crop, and their matches in another."""

import numpy as np

from mmr_dist.core.crops import resize_image
from mmr_dist.make_model.framing import grid_to_pixels
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier
from mmr_dist.stages.make_model.crops import load_crop_pixels
from mmr_dist.stages.make_model.keypoint_tasks import read_pool
from mmr_dist.stages.make_model.keypoint_training import KeypointFit


def build_diagnostics(fit: KeypointFit, classifier: KeypointClassifier, class_index: int) -> dict[str, np.ndarray]:
    """Coordinates are (x, y) pixels in `car` and `query`, which both have the frame size."""
    pool, source_crops = read_pool(fit.selections[class_index]), fit.source_crops[class_index]
    # The crops that contributed the most selected keypoints are typical and unlikely to be mislabelled.
    selected_counts = np.bincount(pool.source_index[pool.is_selected], minlength=len(source_crops))
    typical = np.argsort(-selected_counts, kind="stable")[:2]
    crops = load_crop_pixels([source_crops[index] for index in typical])
    images = [resize_image(pixels, classifier.extractor.size) for pixels in crops]
    is_on_first_image = pool.source_index == typical[0]
    pairs = classifier.match_pairs(images[-1])
    is_of_class = classifier.keypoints.set_indices[pairs.keypoint_indices] == class_index
    matches = np.hstack([classifier.keypoints.positions[pairs.keypoint_indices], pairs.positions])[is_of_class]
    return {
        "car": images[0],
        "car_label": np.array(class_index),
        "keypoints": grid_to_pixels(pool.positions[is_on_first_image]),
        "kept": pool.is_selected[is_on_first_image],
        "model_keypoints": grid_to_pixels(pool.mean_positions[pool.is_selected]),
        "pooled_keypoints": grid_to_pixels(pool.mean_positions),
        "pooled_entropy": pool.entropy,
        "query": images[-1],
        "matches": grid_to_pixels(matches),
        "match_similarity": pairs.similarity[is_of_class],
    }
