"""Tasks that run in a worker process. Their arguments and results are picklable values."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, cast

from PIL import Image

from mmr_dist.bundle.loaded import Bundle, parse_plate
from mmr_dist.core.errors import InputError
from mmr_dist.data.images import ImageTooLargeError, read_image
lazy from mmr_dist.vehicle.model import VehicleRecogniser
lazy from mmr_dist.vehicle.results import ClassifiedVehicle

_MAX_PREVIEW_SIZE = (1400, 1400)


def predict_upload(bundle: Bundle, *, content: bytes, max_pixels: int, **options: Any) -> dict[str, Any]:
    predictions = bundle.predict(read_image(content, max_pixels), **options)
    return {"objects": [prediction.to_json() for prediction in predictions]}


def verify_upload(bundle: Bundle, *, content: bytes, max_pixels: int, **options: Any) -> dict[str, Any]:
    return bundle.verify(read_image(content, max_pixels), **options).to_json()


def create_preview(bundle: Bundle, *, content: bytes, max_pixels: int) -> dict[str, Any]:
    """Return the upright image's size, and a reduced copy as a data URL that any browser can draw."""
    image, encoded = Image.fromarray(read_image(content, max_pixels)), io.BytesIO()
    size = {"width": image.width, "height": image.height}
    image.thumbnail(_MAX_PREVIEW_SIZE)
    image.save(encoded, "JPEG", quality=90)
    return {**size, "image": f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"}


def infer_batch_element(
    bundle: Bundle,
    *,
    index: int,
    content: bytes,
    max_pixels: int,
    plate: Sequence[float] | None,
    options: Mapping[str, Any] | None,
    expect: str | None,
) -> dict[str, Any]:
    """Predict unless `options` is None, and verify unless `expect` is None. An error names the image's `index`."""
    result: dict[str, Any] = {}
    try:
        rgb = read_image(content, max_pixels)
        predictions = None
        if options is not None:
            predictions = bundle.predict(rgb, plate=plate, **options)
            result["objects"] = [prediction.to_json() for prediction in predictions]
        if expect is not None:
            if options is None or any(value is not None for value in options.values()):
                predictions = bundle.predict(rgb, plate=plate)  # a verdict uses the calibrated thresholds
            model, cars = cast("VehicleRecogniser", bundle.model), cast("list[ClassifiedVehicle]", predictions)
            result |= model.verify_predictions(cars, rgb, expect, parse_plate(plate)).to_json()
    except ImageTooLargeError as error:
        raise ImageTooLargeError(error.reason, f"Batch element {index}") from None
    except InputError as error:
        raise InputError(f"Batch element {index}: {error}") from None
    return result
