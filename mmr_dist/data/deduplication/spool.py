"""Temporary on-disk storage for thumbnails, which take 2 GB per million images."""

import math
import os
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmr_dist.data.deduplication.thumbnails import THUMBNAIL_SHAPE

_BYTE_COUNT = math.prod(THUMBNAIL_SHAPE)


class ThumbnailSpool(Sequence[np.ndarray]):
    """A list of `create_thumbnails` results in an unnamed file, which is closed with the spool."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        """`index` is an integer, or a slice without a step."""
        indices = range(self._count)[index]
        if not isinstance(indices, range):
            return self[indices : indices + 1][0]
        content = os.pread(self._file.fileno(), len(indices) * _BYTE_COUNT, indices.start * _BYTE_COUNT)
        return np.frombuffer(content, np.uint8).reshape(len(indices), *THUMBNAIL_SHAPE)

    def write(self, index: int, thumbnails: np.ndarray) -> None:
        os.pwrite(self._file.fileno(), thumbnails.tobytes(), index * _BYTE_COUNT)
        self._count = max(self._count, index + 1)
