import io
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image
from threadpoolctl import OpenBLASController, ThreadpoolController, threadpool_limits

import mmr_dist
from mmr_dist.bundle.loaded import to_rgb_array
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from tests.bundle.brightness import Brightness, brightness_kind  # noqa: F401
from tests.bundle.samples import KINDS, get_latest_sample, read_expected_objects


@pytest.fixture
def bundle(tmp_path):
    return Registry(tmp_path).publish("gate", Brightness()).load()


@pytest.mark.parametrize(
    ("mode", "file_format"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("L", "WEBP"), ("RGB", "TIFF")]
)
def test_pil_image_gives_same_pixels_as_its_file(mode, file_format):
    pixels, exif, file = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8), Image.Exif(), io.BytesIO()
    exif[0x0112] = 6  # orientation
    Image.fromarray(pixels).convert(mode).save(file, file_format, exif=exif)
    rgb = to_rgb_array(Image.open(file))
    assert rgb.shape == (30, 20, 3)
    np.testing.assert_array_equal(rgb, to_rgb_array(file.getvalue()), strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_predict_batch_equals_predict(kind):
    model = mmr_dist.load(get_latest_sample(kind) / "bundle.zip")
    first, second, third, *_ = read_expected_objects(get_latest_sample(kind))
    images = [first, second.read_bytes(), Image.open(third)]
    assert model.predict_batch(iter(images), workers=2) == [model.predict(path) for path in (first, second, third)]
    assert model.predict_batch([]) == []


def test_predict_batch_takes_one_plate_per_image():
    model, path = mmr_dist.load(get_latest_sample("vehicle") / "bundle.zip"), get_latest_sample("vehicle") / "0.jpg"
    plates = [(120, 140, 60, 15), None]
    assert model.predict_batch([path, path], plates=plates) == [model.predict(path, plate=plate) for plate in plates]
    with pytest.raises(InputError, match="for each image"):
        model.predict_batch([path] * 3, plates=plates)


def test_predict_batch_supports_generator_that_reuses_its_buffer(bundle):
    def read_frames():
        frame = np.empty((4, 4, 3), np.uint8)
        for level in [0, 255] * 10:
            frame[:] = level
            yield frame

    assert [objects[0].label for objects in bundle.predict_batch(read_frames(), workers=2)] == ["dark", "light"] * 10


def test_predict_batch_rejects_single_image_and_names_invalid_index(bundle):
    rgb = np.zeros((4, 4, 3), np.uint8)
    for image in ("photo.jpg", rgb, Image.fromarray(rgb)):
        with pytest.raises(InputError, match="iterable of images"):
            bundle.predict_batch(image)
    with pytest.raises(InputError, match="index 1"):
        bundle.predict_batch([rgb, b"text"])


def test_overlapping_predictions_use_one_library_thread_and_restore_settings(bundle, monkeypatch, request):
    blas = ThreadpoolController().select(user_api="blas")
    entered, release, observed = [threading.Event() for _ in range(2)], [threading.Event() for _ in range(2)], []

    def get_thread_counts():
        return cv2.getNumThreads(), *(
            library.num_threads for library in blas.lib_controllers if "numpy" in library.filepath
        )

    def predict(_, rgb, **options):
        entered[rgb.max()].set()
        release[rgb.max()].wait(60)
        observed.append(get_thread_counts())

    monkeypatch.setattr(Brightness, "predict", predict)
    request.addfinalizer(partial(cv2.setNumThreads, cv2.getNumThreads()))
    cv2.setNumThreads(3)
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        OpenBLASController.clear_controlling_thread()  # as if the count were the process's default
        futures = []
        for index in range(2):
            futures.append(pool.submit(bundle.predict, np.full((1, 1), index, np.uint8)))
            entered[index].wait(60)
        for index in range(2):  # the first thread to enter is not the last to exit
            release[index].set()
            futures[index].result()
        assert (observed, get_thread_counts()) == ([(1, 1), (1, 1)], (3, 2))
