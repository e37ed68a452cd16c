import numpy as np
import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.deduplication.leakage import ImageFingerprints, find_leakage
from mmr_dist.data.deduplication.thumbnails import create_thumbnails
from tests.data.synthetic_images import PERTURBATIONS, create_fixed_camera_images, create_logos, fingerprint_images


def test_each_leakage_reason_is_detected_after_serialization():
    images = create_logos(30)
    training = ImageFingerprints.from_samples(
        *fingerprint_images(images[:20], [{"group": f"car{index}"} for index in range(20)])
    )
    test = [images[3], PERTURBATIONS["shifted"](images[4]), *images[20:]]
    test = ImageFingerprints.from_samples(
        *fingerprint_images(test, [{}, {}, {"group": "CAR5"}, {"group": "new"}, *[{}] * 8])
    )
    matches = find_leakage(ImageFingerprints.from_arrays(training.to_arrays()), test)
    assert matches == {0: (3, "same file"), 1: (4, "near-copy"), 2: (5, "same group")}


def test_shared_background_is_not_leakage():
    images, fields = create_fixed_camera_images(24)
    training = ImageFingerprints.from_arrays(
        ImageFingerprints.from_samples(*fingerprint_images(images[:12], fields[:12])).to_arrays()
    )
    test = ImageFingerprints.from_samples(
        *fingerprint_images([PERTURBATIONS["relit"](images[2]), *images[12:]], [fields[2], *fields[12:]])
    )
    assert find_leakage(training, test) == {0: (2, "near-copy")}


def test_empty_test_set_has_no_leakage():
    assert (
        find_leakage(
            ImageFingerprints.from_samples(*fingerprint_images(create_logos(2))),
            ImageFingerprints.from_samples([], [], []),
        )
        == {}
    )


def test_stored_arrays_are_checked():
    arrays = ImageFingerprints.from_samples(*fingerprint_images(create_logos(2))).to_arrays()
    with pytest.raises(InputError, match="groups"):
        ImageFingerprints.from_arrays({**arrays, "groups": np.array([[2, 7]])})


def test_thumbnail_format_is_stable():
    rgb = np.zeros((64, 128, 3), np.uint8)
    rgb[:, 64:] = 200
    scene, crop = create_thumbnails(rgb, [Box(Rect(0, 0, 9, 9), "small"), Box(Rect(70, -5, 90, 40), "large")])
    assert scene.shape == (32, 32) and np.allclose(scene, [0] * 15 + [32, 168] + [200] * 15, atol=1)
    assert (crop == 200).all()
