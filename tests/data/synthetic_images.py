"""Synthetic images, and the perturbations that create near-duplicates of them."""

from functools import cache

import cv2
import numpy as np

from mmr_dist.core.hashing import compute_digest, create_rng
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.deduplication.thumbnails import create_thumbnails
from mmr_dist.data.demo.classes import CarModel, Make
from mmr_dist.data.demo.logos import draw_logo
from mmr_dist.data.demo.scenes import draw_scene


def transform_image(rgb, dx, dy, scale=1.0, angle=0.0):
    height, width = rgb.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, scale)
    matrix[:, 2] += dx * width, dy * height
    return cv2.warpAffine(rgb, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


PERTURBATIONS = {
    "shifted": lambda rgb: transform_image(rgb, 0.06, -0.04),
    "zoomed and turned": lambda rgb: transform_image(rgb, 0, 0, 1.1, 3),
    "rescaled": lambda rgb: cv2.resize(rgb, None, fx=1.7, fy=1.7),
    "recompressed": lambda rgb: cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], 1),
    "relit": lambda rgb: (200 * (rgb / 255) ** 0.8 + 20).astype(np.uint8),
    "mirrored": lambda rgb: cv2.flip(rgb, 1),
}


@cache
def create_logos(count):
    return [draw_logo(Make(index % 2), create_rng(0, index)) for index in range(count)]


@cache
def create_fixed_camera_images(count):
    """Return images of different cars on one background, and their boxes."""
    scenes = [draw_scene([CarModel(index)], create_rng(0, index), (480, 120), camera=1) for index in range(count)]
    return [scene.rgb for scene in scenes], [{"boxes": (Box(scene.cars[0].box, "car"),)} for scene in scenes]


def fingerprint_images(images, fields=None):
    """Return the samples, content hashes and thumbnails."""
    samples = [Sample("", "", "", 0, **sample_fields) for sample_fields in fields or [{}] * len(images)]
    thumbnails = [create_thumbnails(rgb, sample.boxes) for rgb, sample in zip(images, samples, strict=True)]
    return samples, [compute_digest(rgb) for rgb in images], thumbnails
