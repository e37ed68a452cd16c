"""Output files of `predict --draw`. An annotated image may overwrite an earlier one, but no other file."""

import io
import itertools
import os
import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Prediction
from mmr_dist.core.storage import Directory, is_s3
from mmr_dist.data.files import get_relative_path
from mmr_dist.inference.drawing import draw_objects

_MARKER = b"Drawn by mmr predict"  # a JPEG comment
_MARKER_SEARCH_BYTES = 64


class OutputPathAllocator:
    """Mirrors each input directory's tree under `directory`, and adds a numeric suffix to colliding names."""

    def __init__(self, directory: str, inputs: Iterable[str]) -> None:
        if not directory or is_s3(directory):
            raise InputError(f"--draw takes the path of a local folder, not {directory!r}.")
        self._directory = Path(directory).expanduser()
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--draw needs a folder, and {directory} cannot be made: {error.strerror}.") from None
        self._reserved_paths = {_normalize_path(path) for path in inputs}
        self._counters: dict[str, itertools.count[int]] = {}

    def allocate_path(self, image: str, input_path: str) -> str:
        name = posixpath.basename(image) if image == input_path else get_relative_path(image, input_path)
        parts = [part for part in posixpath.splitext(name)[0].split("/") if part not in ("", "..")]  # S3 allows both
        stem = str(self._directory.joinpath(*parts))
        while True:
            number = next(self._counters.setdefault(stem, itertools.count(1)))
            path = f"{stem}.jpg" if number == 1 else f"{stem}-{number}.jpg"
            if _normalize_path(path) not in self._reserved_paths and (
                not os.path.lexists(path) or _is_annotated_image(path)
            ):
                self._reserved_paths.add(_normalize_path(path))
                return path


def save_annotated_image(path: str, rgb: np.ndarray, objects: Sequence[Prediction]) -> None:
    encoded = io.BytesIO()
    draw_objects(rgb, objects).save(encoded, "JPEG", quality=90, subsampling=0, comment=_MARKER)
    directory, name = os.path.split(path)
    Directory.from_location(directory).write(name, encoded.getvalue())


def is_annotated_image_in(directory: str, path: str) -> bool:
    return Path(_normalize_path(path)).is_relative_to(_normalize_path(directory)) and _is_annotated_image(path)


def _normalize_path(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path)).casefold()


def _is_annotated_image(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return _MARKER in file.read(_MARKER_SEARCH_BYTES)
