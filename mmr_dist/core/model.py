"""The interface that every fitted model implements for bundles and prediction."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Prediction, Rect

Arrays = Mapping[str, np.ndarray]


class Model(Protocol):
    """Plain arrays and JSON parameters, with no training state. Safe to call from several threads."""

    kind: ClassVar[str]

    @property
    def labels(self) -> tuple[str, ...]: ...

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the numeric arrays and the JSON parameters (including labels) that `from_state` takes."""

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any]) -> Self:
        """Rebuild from untrusted state. Numba has no bounds checks, so this validates every shape, index and size.

        Raises InputError or pydantic's ValidationError.
        """

    def predict(
        self,
        rgb: np.ndarray,
        *,
        min_score: float | None = None,
        min_size: int | None = None,
        plate: Rect | None = None,
    ) -> list[Prediction]:
        """Return predictions in descending score order for a (height, width, 3) uint8 image.

        None means the model's own setting. An option that the kind cannot use raises InputError.
        """


def require_array(
    arrays: Arrays,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    within: tuple[float, float] | None = None,
) -> np.ndarray:
    """`arrays[name]`, if it is finite and has this dtype, shape (None is any length) and range (both ends count)."""
    if name not in arrays:
        raise InputError(f"the array '{name}' is missing")
    array = arrays[name]
    shape_matches = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if array.dtype != np.dtype(dtype) or not shape_matches:
        expected_shape = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"the array '{name}' is {array.dtype} {array.shape}, not {np.dtype(dtype)} ({expected_shape})")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"the array '{name}' holds values that are not finite")
    if within and array.size and not within[0] <= array.min() <= array.max() <= within[1]:
        raise InputError(f"the array '{name}' holds values outside {within[0]} to {within[1]}")
    return np.ascontiguousarray(array)
