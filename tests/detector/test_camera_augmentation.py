import cv2
import numpy as np
import pytest

from mmr_dist.core.geometry import compute_centres
from mmr_dist.detector.annotated_image import AnnotatedImage
from mmr_dist.detector.camera_augmentation import CameraAugmentation, transform_boxes
from mmr_dist.detector.positives import extract_positive
from tests.detector.reference import make_config, make_texture, make_window

BOX = np.array([[70.0, 110, 120, 40]])
WARP_ONLY = CameraAugmentation(max_roll=20, max_perspective=0.3, degraded_fraction=0)


def make_image():
    pixels = np.zeros((240, 320), np.uint8)
    pixels[110:150, 70:190] = 255
    return AnnotatedImage(pixels, 60, objects=BOX)


def measure_bright_region(pixels):
    """Return the centroid and the roll in degrees."""
    moments = cv2.moments(pixels)
    roll = np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5, roll


def test_annotations_follow_the_warped_pixels():
    rng, rolls = np.random.default_rng(0), []
    for _ in range(40):
        augmented = WARP_ONLY.augment_image(make_image(), rng)
        centroid, roll = measure_bright_region(augmented.pixels)
        np.testing.assert_allclose(
            compute_centres(augmented.objects)[0], centroid, atol=5
        )  # perspective shifts a centroid
        assert augmented.objects[0, 2:].prod() == pytest.approx(augmented.pixels.sum() / 255, rel=0.05)
        rolls.append(roll)
    assert min(rolls) < -10 < 10 < max(rolls)
    assert np.isclose(rolls, 0).sum() > 8


def test_roll_preserves_box_size_and_accepts_no_boxes():
    rotation = np.vstack([cv2.getRotationMatrix2D((10, 20), 15, 1), [0, 0, 1]])
    np.testing.assert_allclose(transform_boxes(BOX, rotation)[:, 2:], BOX[:, 2:])
    assert transform_boxes(BOX[:0], rotation).shape == (0, 4)


@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "colour"])
def test_degradation_darkens_and_keeps_the_image_format(channels):
    pixels = np.ascontiguousarray(make_texture(80, 60)[..., channels])
    degraded = CameraAugmentation(0, 0, 1).degrade(pixels, 80, np.random.default_rng(0))
    assert (degraded.shape, degraded.dtype) == (pixels.shape, np.uint8)
    assert 0 < degraded.mean() < 0.75 * pixels.mean()


def test_positive_windows_are_rolled_only_with_jitter():
    config, rng = make_config(make_window(), camera_augmentation=WARP_ONLY), np.random.default_rng(0)

    def measure_max_roll(jitter):
        patches = [extract_positive(make_image().pixels, BOX[0], config, rng, jitter=jitter).pixels for _ in range(40)]
        return np.quantile([abs(measure_bright_region(patch - patch.min())[1]) for patch in patches], 0.9)

    assert measure_max_roll(0) < 0.5
    assert measure_max_roll(1) > 10
