"""References to stored training windows: row indices into cache entries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.detector.channels import channel_names
from mmr_dist.detector.window import Window
from mmr_dist.store.cache import CacheEntry

_BYTES_PER_TASK = 16e6


@dataclass(frozen=True)
class WindowSelection:
    record: CacheEntry
    rows: np.ndarray
    held_out: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: slice | np.ndarray) -> WindowSelection:
        return WindowSelection(self.record, self.rows[indices], self.held_out)


def count_windows(selections: Sequence[WindowSelection]) -> int:
    return sum(map(len, selections))


def read_windows(selections: Sequence[WindowSelection], name: str = "feature_maps") -> np.ndarray:
    return np.concatenate([selection.record.read_rows(name, selection.rows) for selection in selections])


def select_training_split(selections: Sequence[WindowSelection]) -> list[WindowSelection]:
    return [selection for selection in selections if not selection.held_out]


def select_windows(selections: Sequence[WindowSelection], indices: np.ndarray) -> list[WindowSelection]:
    """Return the windows at the ascending `indices` of the concatenated `selections`."""
    offsets = np.cumsum([0, *map(len, selections)])
    groups = np.split(indices, np.searchsorted(indices, offsets[1:-1]))
    return [
        selection[group - offset]
        for selection, group, offset in zip(selections, groups, offsets, strict=False)
        if len(group)
    ]


def take_windows(selections: Sequence[WindowSelection], count: int) -> list[WindowSelection]:
    """Return at most `count` windows, taken proportionally from the start of each selection."""
    total = count_windows(selections)
    ends = np.cumsum([0, *map(len, selections)]) * min(count, total) // max(total, 1)
    return [selection[:taken] for selection, taken in zip(selections, np.diff(ends), strict=True) if taken]


def split_into_blocks(selections: Sequence[WindowSelection], max_size: int) -> list[list[WindowSelection]]:
    """Partition the windows, in order, into equal blocks of at most `max_size`."""
    total = count_windows(selections)
    size = math.ceil(total / math.ceil(total / max_size)) if total else 1
    blocks: list[list[WindowSelection]] = [[] for _ in range(math.ceil(total / size))]
    offset = 0
    for selection in selections:
        while len(selection):
            head, selection = selection[: size - offset % size], selection[size - offset % size :]
            blocks[offset // size].append(head)
            offset += len(head)
    return blocks


def compute_windows_per_task(window: Window) -> int:
    """Return the number of feature maps that fit one task's memory budget."""
    values = len(channel_names(window)) * window.rows * window.columns
    return max(1, int(_BYTES_PER_TASK / (values * (1 if window.channels == "gradients" else 4))))
