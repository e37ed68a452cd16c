"""Real filter responses for the boosting benchmarks: the UIUC cars against windows of background photos."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mmr_dist.boosting.adaboost import boost
from mmr_dist.boosting.binning import Binning
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.data.files import find_images
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.detector.channels import compute_channels
from mmr_dist.detector.filter_pool import sample_filters
from mmr_dist.detector.filters import compute_window_responses
from mmr_dist.detector.window import Window

WINDOW = Window(
    channels="gradients",
    colour=False,
    cell=4,
    columns=25,
    rows=10,
    box_columns=25,
    box_rows=10,
    scales_per_octave=1,
    exact_every=1,
    overhang=0,
)
_BATCH_SIZE = 2048


class CarWindows:
    """The crops and their mirror images, and every second window, across and down, of the background photos."""

    def __init__(self, data: Path, filters: int) -> None:
        self._random = np.random.default_rng(0)
        crops = [convert_to_grey(read_image(path)) for path in find_images(data / "cars/train/positives")]
        self._positives = np.array([_compute_feature_map(view) for crop in crops for view in (crop, crop[:, ::-1])])
        shape = self._positives.shape[1:]
        photos = (_compute_feature_map(convert_to_grey(read_image(path))) for path in find_images(data / "backgrounds"))
        self._grids = [sliding_window_view(cells, shape)[0, ::2, ::2] for cells in photos]
        self._places = np.array(
            [(photo, *place) for photo, grid in enumerate(self._grids) for place in np.ndindex(grid.shape[:2])]
        )
        self._filters = sample_filters(WINDOW, "free", filters, self._random)
        sample = np.concatenate([self._positives[::4], self._cut(self._random.choice(len(self._places), 750))])
        self._binning = Binning.fit(compute_window_responses(sample, self._filters))

    def random(self, negatives: int) -> tuple[np.ndarray, np.ndarray]:
        """A (filters, windows) uint8 matrix and its labels."""
        return self._matrix(self._random.choice(len(self._places), negatives, replace=False))

    def mined(self, negatives: int) -> tuple[np.ndarray, np.ndarray]:
        """As `random`, with the windows that 32 stumps, boosted on random ones, score highest."""
        stumps = boost(*self.random(5000), BoostSettings(rounds=32)).trees
        used = stumps.features[:, 0]
        scores = []
        for grid in self._grids:
            binned = self._binning[used].apply(
                compute_window_responses(grid.reshape(-1, *grid.shape[2:]), self._filters[used])
            )
            scores.append(np.where(binned > stumps.thresholds, stumps.votes[:, 1:], stumps.votes[:, :1]).sum(axis=0))
        return self._matrix(np.argsort(-np.concatenate(scores), kind="stable")[:negatives])

    def _cut(self, chosen: np.ndarray) -> np.ndarray:
        return np.array([self._grids[photo][row, column] for photo, row, column in self._places[np.sort(chosen)]])

    def _matrix(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        windows = np.concatenate([self._positives, self._cut(chosen)])
        binned = np.empty((len(self._filters), len(windows)), np.uint8)
        for start in range(0, len(windows), _BATCH_SIZE):
            block = slice(start, start + _BATCH_SIZE)
            binned[:, block] = self._binning.apply(compute_window_responses(windows[block], self._filters))
        return binned, np.arange(len(windows)) < len(self._positives)


def _compute_feature_map(grey: np.ndarray) -> np.ndarray:
    rows, columns = (side - side % WINDOW.cell for side in grey.shape)
    return compute_channels(np.ascontiguousarray(grey[:rows, :columns]), WINDOW)
