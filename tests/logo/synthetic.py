"""Synthetic logo images."""

import numpy as np

from mmr_dist.data.demo.classes import Make
from mmr_dist.data.demo.logos import draw_logo


def draw_logos(makes, count_per_class, seed):
    """RGB images and their labels."""
    rng = np.random.default_rng(seed)
    pairs = [(draw_logo(Make(number), rng), Make(number).name) for number in makes for _ in range(count_per_class)]
    return [image for image, _ in pairs], np.array([label for _, label in pairs])
