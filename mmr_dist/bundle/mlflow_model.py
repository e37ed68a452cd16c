"""The loader module that MLflow imports from an export."""

from collections.abc import Mapping
from typing import Any

from mmr_dist.bundle.format import StoredBundle
from mmr_dist.bundle.loaded import Bundle, parse_plate, to_rgb_array
from mmr_dist.core.errors import InputError


class MlflowModel:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Return one result for each row of `model_input`, the pandas DataFrame that MLflow passes."""
        options = {name: value for name, value in (params or {}).items() if value != -1}
        rows = model_input.to_dict("records")
        return [{"bundle": self.bundle.reference, **self._predict_row(row, options)} for row in rows]

    def _predict_row(self, row: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        text_cells = {
            name: cell for name, cell in row.items() if isinstance(cell, str) and cell
        }  # an empty cell is NaN
        try:
            # Text would be opened as a path, and a request must never name one.
            if not isinstance(row["image"], bytes | bytearray):
                raise InputError("The image must be an image file's bytes (base64 in JSON).")
            rgb, plate = to_rgb_array(bytes(row["image"])), parse_plate(text_cells.get("plate"))
            objects = self.bundle.predict(rgb, plate=plate, **options)
            result: dict[str, Any] = {"objects": [prediction.to_json() for prediction in objects]}
            if "expect" in text_cells:
                verification = self.bundle.verify(rgb, text_cells["expect"], plate=plate).to_json()
                result |= {"verdict": verification["verdict"], "reason": verification["reason"]}
        except InputError as error:
            return {"error": str(error)}
        return result


def _load_pyfunc(data_path: str) -> MlflowModel:
    return MlflowModel(StoredBundle.open(data_path).load())
