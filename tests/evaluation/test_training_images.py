from types import SimpleNamespace

import numpy as np

from mmr_dist.data.deduplication.leakage import ImageFingerprints
from mmr_dist.evaluation import training_images


def test_fingerprints_round_trip_through_several_files(monkeypatch):
    monkeypatch.setattr(training_images, "_MAX_IMAGES_PER_FILE", 2)
    thumbnails = np.random.default_rng(0).integers(0, 256, (5, 2, 32, 32), np.uint8)
    expected = ImageFingerprints(np.arange(5), thumbnails, np.array([[0, 7], [3, 7], [3, 8], [4, 9]]))

    files = training_images.encode_training_images(expected)
    bundle = SimpleNamespace(manifest=SimpleNamespace(files=files), read=files.get)
    actual = training_images.read_training_images(bundle)

    assert list(files) == ["training.safetensors", "training-2.safetensors", "training-3.safetensors"]
    for name, array in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), array, strict=True)
