"""From logo crops to decision values: test-time augmentation, 2DPCA projection and the SVM ensemble."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.settings import InputName
from mmr_dist.logo.transforms import apply_transforms
from mmr_dist.svm.predictor import SvmEnsemble

BLANK_DECISION = -1e6  # every sigmoid maps this to exactly 0
MIN_CONTRAST = 3  # grey levels; below this, normalization would only amplify rounding noise
_MAX_KERNEL_ELEMENTS = 1 << 21
_MAX_BATCH_SIZE = 32
_MATRICES_PER_PRODUCT = 512


def project_matrices(row_axes: np.ndarray, matrices: np.ndarray, column_axes: np.ndarray) -> np.ndarray:
    """Return float32 (n, features). Float16 `matrices` are converted in batches, which bounds the memory."""
    projected = np.empty((len(matrices), len(row_axes), column_axes.shape[1]), np.float32)
    for start in range(0, len(matrices), _MATRICES_PER_PRODUCT):
        batch = slice(start, start + _MATRICES_PER_PRODUCT)
        projected[batch] = row_axes @ matrices[batch] @ column_axes
    return projected.reshape(len(matrices), len(row_axes) * column_axes.shape[1])


@dataclass(frozen=True)
class MatrixProjection:
    """Two-sided 2DPCA, scaling, and optional whitening. All float32."""

    row_axes: np.ndarray  # (axes, rows of an image matrix)
    column_axes: np.ndarray  # (columns of an image matrix, axes)
    origin: np.ndarray  # (features,)
    scale: np.ndarray  # (features,)
    whitening: np.ndarray | None = None  # (features, whitened features)

    @property
    def feature_count(self) -> int:
        return len(self.origin) if self.whitening is None else self.whitening.shape[1]

    def __call__(self, matrices: np.ndarray) -> np.ndarray:
        """(n, rows, columns) to (n, features)."""
        scaled = (project_matrices(self.row_axes, matrices, self.column_axes) - self.origin) * self.scale
        return scaled if self.whitening is None else scaled @ self.whitening

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}


@dataclass(frozen=True)
class LogoPredictor:
    input: InputName
    views: np.ndarray  # float32 (views, 2, 3): test-time transforms
    projection: MatrixProjection
    ensemble: SvmEnsemble
    view_penalties: np.ndarray  # float32 (views,): subtracted from decision values before the maximum

    def score_crops(self, crops: np.ndarray) -> np.ndarray:
        """Return (n, estimators, classes) for uint8 square crops: each SVM's maximum over the views."""
        shape = self.ensemble.biases.shape
        decisions = np.empty((len(crops), *shape), np.float32)
        width = max(len(self.ensemble.support), self.ensemble.biases.size)
        batch_size = min(_MAX_BATCH_SIZE, max(1, _MAX_KERNEL_ELEMENTS // (len(self.views) * width)))
        for start in range(0, len(crops), batch_size):
            values = self.ensemble.compute_decision_values(self.extract_features(crops[start : start + batch_size]))
            values = values.reshape(-1, len(self.views), *shape) - self.view_penalties[:, None, None]
            decisions[start : start + batch_size] = values.max(axis=1)
        decisions[np.ptp(crops, axis=(1, 2)) < MIN_CONTRAST] = BLANK_DECISION
        return decisions

    def extract_features(self, crops: np.ndarray) -> np.ndarray:
        """Return (n * views, features), with each crop's views adjacent."""
        extractor = MATRIX_EXTRACTORS[self.input]
        transformed = np.concatenate([apply_transforms(extractor.preprocess(crop), self.views) for crop in crops])
        return self.projection(extractor.extract(transformed))
