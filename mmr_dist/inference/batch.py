"""The tasks of `mmr predict`, and the result record for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from mmr_dist.bundle.loaded import WARM_UP_PLATE, WARM_UP_SHAPE, Bundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.main_object import select_main_prediction
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.images import read_image
from mmr_dist.data.log import LogRow
from mmr_dist.inference.annotated_images import OutputPathAllocator, is_annotated_image_in, save_annotated_image
from mmr_dist.inference.frame_fusion import fuse_predictions
from mmr_dist.inference.passes import FrameGroup, list_image_rows
lazy from mmr_dist.detector.model import Detector

PredictionRecord = dict[str, Any]

RESULT_COLUMNS = (
    "predicted_label",
    "predicted_make",
    "predicted_score",
    "predicted_box",
    "object_count",
    "error",
    "bundle",
)


class PredictionTask(NamedTuple):
    group: FrameGroup
    annotated_path: str | None = None  # the output path of the annotated image


def list_path_tasks(paths: Iterable[str], plate: Rect | None, output_directory: str | None) -> list[PredictionTask]:
    inputs = [(row, path) for path in paths for row in list_image_rows(path, plate)]
    if output_directory is not None:
        # Directory searches skip the annotated images of earlier runs; explicitly named files are kept.
        inputs = [
            (row, path)
            for row, path in inputs
            if row.image == path or not is_annotated_image_in(output_directory, row.image)
        ]
    return create_tasks([(FrameGroup((row,)), path) for row, path in inputs], output_directory)


def create_tasks(inputs: Sequence[tuple[FrameGroup, str]], output_directory: str | None) -> list[PredictionTask]:
    """Each input is a group with the path that led to it, whose tree `output_directory` mirrors."""
    if output_directory is None:
        return [PredictionTask(group) for group, _ in inputs]
    allocator = OutputPathAllocator(output_directory, (row.uri for group, _ in inputs for row in group.rows if row.uri))
    tasks = []
    for group, path in inputs:
        uri = next((row.uri for row in group.rows if not row.error), None)
        tasks.append(PredictionTask(group, uri and allocator.allocate_path(uri, path or uri)))
    return tasks


@dataclass(frozen=True)
class FilePredictor:
    bundle: Bundle
    min_score: float | None = None
    min_size: int | None = None

    def check_options(self, has_plates: bool) -> None:
        """Validate the options once, instead of failing on every image."""
        if self.bundle.needs_plate or has_plates or (self.min_score, self.min_size) != (None, None):
            blank, plate = np.zeros((*WARM_UP_SHAPE, 3), np.uint8), WARM_UP_PLATE if has_plates else None
            self.bundle.predict(blank, min_score=self.min_score, min_size=self.min_size, plate=plate)

    def predict_row(self, row: LogRow) -> tuple[np.ndarray, list[Prediction]]:
        """Return the row's image and its predictions. Raises InputError or OSError."""
        if row.error or row.uri is None:
            raise InputError(row.error)
        rgb = read_image(row.uri)
        return rgb, self.bundle.predict(rgb, min_score=self.min_score, min_size=self.min_size, plate=row.plate)

    def predict_task(self, task: PredictionTask) -> PredictionRecord:
        """Return the line that `predict --json` prints."""
        group = task.group
        record = {"image": group.rows[0].image, "bundle": self.bundle.reference, **group.to_json()}
        try:
            row, objects, rgb = self._predict_group(group)
        except (InputError, OSError) as error:
            return record | {"error": str(error)}
        record |= {"image": row.image, "objects": [prediction.to_json() for prediction in objects]}
        if not objects and rgb is not None and row.plate is None and get_kind(self.bundle.kind).localizes:
            detector = cast("Detector", getattr(self.bundle.model, "detector", self.bundle.model))
            widths = detector.get_search_range(rgb.shape[1::-1], self.min_size)
            record["searched_widths"] = [round(width) for width in widths]
        if not task.annotated_path:
            return record
        try:
            save_annotated_image(task.annotated_path, read_image(row.uri or "") if rgb is None else rgb, objects)
        except OSError as error:
            return record | {
                "error": f"The drawing {task.annotated_path} cannot be saved: {error.strerror}. Check --draw."
            }
        return record | {"drawing": task.annotated_path}

    def _predict_group(self, group: FrameGroup) -> tuple[LogRow, list[Prediction], np.ndarray | None]:
        """Return the group's best frame, the result, and the pixels of a single frame. One readable frame suffices."""
        if group.name is None:
            rgb, objects = self.predict_row(group.rows[0])
            return group.rows[0], objects, rgb
        frames, errors = [], []
        for row in group.rows:
            try:
                frames.append((row, select_main_prediction(self.predict_row(row)[1])))
            except (InputError, OSError) as error:
                errors.append(error)
        if not frames:
            raise errors[0]
        if with_object := [(row, prediction) for row, prediction in frames if prediction]:
            index, fused = fuse_predictions([prediction for _, prediction in with_object])
            return with_object[index][0], [fused], None
        return frames[0][0], [], None


def format_result_cells(record: PredictionRecord, kind: str) -> Iterator[tuple[object, ...]]:
    """Yield the values of RESULT_COLUMNS: for each object of a detector, and otherwise for the widest one."""
    objects = record.get("objects", [])
    common = (len(objects), record.get("error"), record["bundle"])
    if not objects:
        yield None, None, None, None, *common
    for entry in objects if get_kind(kind).is_detection else sorted(objects, key=lambda entry: -entry["box"][2])[:1]:
        box = " ".join(str(round(coordinate)) for coordinate in entry["box"])
        yield entry["label"], entry.get("make"), f"{entry['score']:.4f}", box, *common
