"""The RBF kernel."""

import numpy as np

_MIN_EXPONENT = -60  # lower exponents lead to subnormal numbers, which are slow


def compute_squared_distances(
    first: np.ndarray, second: np.ndarray, first_norms: np.ndarray | None = None
) -> np.ndarray:
    """Compute all pairwise distances by one matrix product. Rounding can leave a distance of 0 slightly negative."""
    distances = first @ (-2 * second).T
    distances += (compute_squared_norms(first) if first_norms is None else first_norms)[:, None]
    distances += compute_squared_norms(second)
    return distances


def compute_rbf(distances: np.ndarray, gamma: float, out: np.ndarray | None = None) -> np.ndarray:
    exponents = np.multiply(distances, np.float32(-gamma), out=out)
    return np.exp(np.clip(exponents, _MIN_EXPONENT, 0, out=exponents), out=exponents)


def compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
