"""Synthetic car fronts and their descriptors."""

from functools import cache

import numpy as np

from mmr_dist.core.crops import get_image_rect
from mmr_dist.data.demo.cars import draw_front
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.images import convert_to_grey
from mmr_dist.make_model.descriptors import DescriptorExtractor
from mmr_dist.make_model.framing import compute_frame_size, extract_front
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier
from mmr_dist.make_model.keypoints import detect_keypoints
from mmr_dist.make_model.one_vs_rest import KeypointSample, OneVsRestSet
from mmr_dist.make_model.plates import compute_masked_area, compute_plate_region
from mmr_dist.make_model.settings import Proportions

FRAME_SIZE = compute_frame_size(Proportions().aspect)


def draw_rgb_front(model, number):
    return draw_front(CarModel(model), np.random.default_rng([model, number]))


@cache
def draw_grey_front(model, number):
    grey = convert_to_grey(draw_rgb_front(model, number))
    return extract_front(grey, get_image_rect(grey)).pixels


@cache
def get_extractor():
    unwhitened = DescriptorExtractor.from_frame(
        FRAME_SIZE, compute_masked_area(compute_plate_region(Proportions()), FRAME_SIZE)
    )
    return unwhitened.fit_whitening([draw_grey_front(model, 0) for model in range(8)])


def create_sample(model, number, pixels=None):
    """Returns a sample in a group of its own and in the fold `number`."""
    pixels = draw_grey_front(model, number) if pixels is None else pixels
    return KeypointSample(pixels, 100 * model + number, number, detect_keypoints(pixels, get_extractor()))


@cache
def get_classifier():
    """Returns a classifier with every keypoint of one front of each of the models 0, 3 and 6."""
    keypoints = OneVsRestSet(get_extractor(), [create_sample(model, 0) for model in (0, 3, 6)], []).pool.keypoints
    return KeypointClassifier(get_extractor(), keypoints, np.full(3, 0.25, np.float32), "posed-area", 0.12)
