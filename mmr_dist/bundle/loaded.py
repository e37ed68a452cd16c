"""What `mmr_dist.load` returns."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
lazy from PIL import Image

from mmr_dist.bundle.manifest import Manifest
from mmr_dist.bundle.thread_limit import single_threaded_libraries
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.model import Arrays, Model
from mmr_dist.core.results import Prediction, Rect
lazy from mmr_dist.data.images import convert_pil_image, read_image
lazy from mmr_dist.evaluation.evaluator import evaluate_in_process
lazy from mmr_dist.vehicle.model import VehicleRecogniser
lazy from mmr_dist.vehicle.verification import Verification

type ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_COORDINATE = 100_000
WARM_UP_SHAPE, WARM_UP_PLATE = (240, 320), Rect(120, 140, 80, 20)  # an image and a plate that any bundle accepts


@dataclass(frozen=True, repr=False, eq=False)
class Bundle:
    """A loaded model. Its methods are thread-safe."""

    manifest: Manifest
    model: Model
    uri: str  # where it was loaded from

    @property
    def reference(self) -> str:
        """Such as "gate:3"."""
        return self.manifest.reference

    @property
    def kind(self) -> str:
        return self.manifest.kind

    @property
    def labels(self) -> tuple[str, ...]:
        return self.manifest.labels

    @property
    def needs_plate(self) -> bool:
        """A vehicle bundle that was trained on plate boxes has no detector."""
        return get_kind(self.kind).verifies and cast("VehicleRecogniser", self.model).takes_plates

    def __repr__(self) -> str:
        return f"<{self.kind} bundle {self.reference}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model's serialized state, not its in-memory objects."""
        return _rebuild_bundle, (self.manifest, self.uri, type(self.model), *self.model.to_state())

    def warm_up(self) -> None:
        """Load or compile the kernels now, which would otherwise delay the first prediction."""
        noise = np.random.default_rng(0).integers(0, 256, (*WARM_UP_SHAPE, 3), np.uint8)
        if not self.needs_plate:
            self.predict(noise, min_score=0)
        if get_kind(self.kind).verifies:  # the detector finds no car in noise, so the classifiers have not run
            self.predict(noise, plate=WARM_UP_PLATE)

    def predict(
        self,
        image: ImageInput,
        *,
        min_score: float | None = None,
        min_size: int | None = None,
        plate: Sequence[float] | None = None,
    ) -> list[Prediction]:
        """Return the objects in `image`, by descending score.

        `image` is a path, an image file's bytes, a PIL image, or a (height, width, 3) uint8 RGB array. `plate` is
        (x, y, width, height). An option that is omitted takes the bundle's own setting.
        """
        _check_thresholds(min_score, min_size)
        with single_threaded_libraries:
            rgb = to_rgb_array(image)
            return self.model.predict(rgb, min_score=min_score, min_size=min_size, plate=parse_plate(plate))

    def predict_batch(
        self,
        images: Iterable[ImageInput],
        *,
        min_score: float | None = None,
        min_size: int | None = None,
        plates: Iterable[Sequence[float] | None] | None = None,
        workers: int | None = None,
    ) -> list[list[Prediction]]:
        """Return the result of `predict` for each of `images`, in order, using `workers` threads (default: all cores).

        `images` is consumed lazily. `plates` has one box, or None, per image.
        """
        _check_thresholds(min_score, min_size)
        if isinstance(images, str | os.PathLike | bytes) or not isinstance(images, Iterable) or _is_rgb_array(images):
            raise InputError("predict_batch takes an iterable of images, such as a list. For one image, call predict.")
        if workers is not None and workers < 1:
            raise InputError(f"workers must be at least 1, not {workers}.")

        def predict_element(index: int, element: tuple[ImageInput, Sequence[float] | None]) -> list[Prediction]:
            try:
                return self.predict(element[0], min_score=min_score, min_size=min_size, plate=element[1])
            except InputError as error:
                error.add_note(f"This is the image at index {index} of the batch.")
                raise

        thread_count = workers or os.process_cpu_count() or 1
        with single_threaded_libraries, ThreadPoolExecutor(thread_count) as executor:
            elements = _pair_with_plates(map(_copy_pixels, images), plates)
            return list(executor.map(predict_element, itertools.count(), elements, buffersize=2 * thread_count))

    def verify(self, image: ImageInput, expect: str, *, plate: Sequence[float] | None = None) -> Verification:
        """Whether the main car, or the one with this plate, is the expected model or make."""
        if not get_kind(self.kind).verifies:
            raise InputError(f"Verifying needs a vehicle bundle, and {self.reference} is a {self.kind} bundle.")
        with single_threaded_libraries:
            return cast("VehicleRecogniser", self.model).verify(to_rgb_array(image), expect, plate=parse_plate(plate))

    def evaluate(
        self,
        data: str | os.PathLike[str],
        *,
        by: str | Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        min_size: int | None = None,
        boxes: Literal["fronts", "plates"] | None = None,
        fuse: str | None = None,
    ) -> dict[str, Any]:
        """Return the metrics on labelled `data`, as `mmr evaluate --json` prints them. The options are its flags."""
        with single_threaded_libraries:
            return evaluate_in_process(self, data, by, columns, min_size, boxes, fuse)


def _rebuild_bundle(
    manifest: Manifest, uri: str, model_class: type[Model], arrays: Arrays, parameters: dict[str, Any]
) -> Bundle:
    return Bundle(manifest, model_class.from_state(arrays, parameters), uri)


def _check_thresholds(min_score: float | None, min_size: int | None) -> None:
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"The minimum score must lie between 0 and 1, not {min_score}.")
    if min_size is not None and not 1 <= min_size <= MAX_COORDINATE:
        raise InputError(f"The minimum size must lie between 1 and {MAX_COORDINATE:,} pixels, not {min_size}.")


def _is_rgb_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.shape[2:] == (3,)


def _copy_pixels(image: ImageInput) -> ImageInput:
    """A video reader may overwrite or close one frame when it produces the next."""
    if isinstance(image, Image.Image):
        return convert_pil_image(image)
    return image.copy() if isinstance(image, np.ndarray) else image


def _pair_with_plates[Plate](
    images: Iterable[ImageInput], plates: Iterable[Plate] | None
) -> Iterator[tuple[ImageInput, Plate | None]]:
    if plates is None:
        yield from zip(images, itertools.repeat(None))
        return
    missing: Any = object()
    for image, plate in itertools.zip_longest(images, plates, fillvalue=missing):
        if image is missing or plate is missing:
            raise InputError("plates must have one box, or None, for each image.")
        yield image, plate


def to_rgb_array(image: ImageInput) -> np.ndarray:
    if isinstance(image, str | os.PathLike | bytes | bytearray | memoryview):
        return read_image(image)
    if isinstance(image, Image.Image):
        return convert_pil_image(image)
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"An image is a path, a file's bytes, a PIL image or an RGB array, not {type(image).__name__}."
        )
    rgb = np.dstack([image] * 3) if image.ndim == 2 else image
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise InputError(
            f"An image array must be uint8, (height, width, 3) in RGB order or (height, width) in grey. "
            f"This one is {image.dtype} {image.shape}."
        )
    return np.ascontiguousarray(rgb)


def parse_plate(plate: str | Sequence[float] | None) -> Rect | None:
    """Return a validated box from four numbers or from the text "X,Y,W,H"."""
    if plate is None:
        return None
    try:
        rect = Rect(*map(float, plate.split(",") if isinstance(plate, str) else plate))
        if all(abs(coordinate) <= MAX_COORDINATE for coordinate in rect) and min(rect.width, rect.height) > 0:
            return rect
    except TypeError, ValueError:
        pass
    raise InputError(
        f"A plate is X,Y,W,H in pixels with a width and height above 0, such as 250,310,140,30, not {plate!r}."
    )
