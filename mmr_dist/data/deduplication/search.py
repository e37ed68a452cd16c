"""Thumbnail descriptors, and an approximate nearest-neighbour search for candidate pairs."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from mmr_dist.data.deduplication.thumbnails import THUMBNAIL_SIZE

DESCRIPTORS = ("layout", "spectrum")

_NEIGHBOUR_COUNT = 4  # per descriptor type
_MEAN_CELL_SIZE = 256  # images per cell of the inverted index
_PROBE_COUNT = 6  # cells searched per query
_MAX_CELL_SIZE = 4096  # references that are searched exhaustively
_MAX_LEVELS = 2  # an oversized cell is divided once more
_QUERY_BATCH_SIZE = 512


def extract_features(thumbnails: np.ndarray) -> dict[str, np.ndarray]:
    """Return the thumbnails contrast-normalized at two resolutions, and their DESCRIPTORS for the search."""
    grey = thumbnails - thumbnails.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    fine = _normalize_contrast(_blur_images(grey, 0.7), 6)
    coarse = _normalize_contrast(_blur_images(grey, 1.4, step=2), 2.5)
    # Fourier magnitudes are shift-invariant. Adding the mirrored spectrum makes them flip-invariant.
    magnitudes = np.abs(_build_fourier_basis() @ fine @ _build_fourier_basis()[len(_build_fourier_basis()) // 2 :].T)
    spectrum = np.sqrt(magnitudes + magnitudes[:, ::-1])[:, : len(_build_fourier_basis()) // 2 + 1]
    return {
        "coarse": _quantize_int8(coarse),
        "fine": _quantize_int8(fine),
        "layout": _compute_layout_descriptor(grey, fine),
        "spectrum": _normalize_rows(spectrum),
    }


def _compute_layout_descriptor(grey: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Pool edge orientation, detail and brightness on a 4 x 4 grid, which is robust to small shifts and zooms."""
    dy, dx = np.gradient(fine, axis=(1, 2))
    magnitude = np.sqrt(dx**2 + dy**2) + 1e-3
    edges = (
        magnitude - magnitude.mean(axis=(1, 2), keepdims=True),
        (dx**2 - dy**2) / magnitude,
        2 * dx * dy / magnitude,
    )
    *edge_cells, detail, brightness = (_blur_images(plane, 4, step=8) for plane in (*edges, fine, grey))
    return _normalize_rows(
        np.hstack([_normalize_rows(np.hstack(edge_cells)), _normalize_rows(detail), 0.7 * _normalize_rows(brightness)])
    )


def _normalize_contrast(grey: np.ndarray, sigma: float) -> np.ndarray:
    """Divide high-pass detail by local contrast. The additive terms suppress noise in flat regions."""
    detail = grey - _blur_images(grey, sigma)
    energy = detail**2
    return detail / np.sqrt(_blur_images(energy, sigma) + 0.3 * energy.mean(axis=(1, 2), keepdims=True) + 0.5)


def _blur_images(images: np.ndarray, sigma: float, step: int = 1) -> np.ndarray:
    size = images.shape[-1]
    centres = np.arange(0, size, step) + (step - 1) / 2
    weights = np.exp(-0.5 * ((centres[:, None] - np.arange(size)) / sigma) ** 2)
    # Tiny weights would be denormal, and slow.
    weights = (weights / weights.sum(axis=1, keepdims=True)).round(6).astype(np.float32)
    return weights @ images @ weights.T


@cache
def _build_fourier_basis() -> np.ndarray:
    frequencies = np.arange(-8, 9)[:, None]
    window = np.hanning(THUMBNAIL_SIZE + 2)[1:-1] ** 0.5
    return (window * np.exp(2j * np.pi * frequencies * np.arange(THUMBNAIL_SIZE) / THUMBNAIL_SIZE)).astype(np.complex64)


def _quantize_int8(images: np.ndarray) -> np.ndarray:
    return (images * 40).round().clip(-127, 127).astype(np.int8)


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)


def find_nearest_neighbours(
    descriptors: np.ndarray, queries: np.ndarray, references: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return (pairs, 2) indices of each query and its nearest references in other groups."""
    scores = np.full((len(descriptors), _NEIGHBOUR_COUNT), -np.inf, np.float32)
    nearest = np.zeros(scores.shape, np.int64)
    for cell_queries, members in _probe_cells(descriptors, queries, references):
        similarities = descriptors[cell_queries] @ descriptors[members].T
        rows = np.arange(len(cell_queries))
        np.copyto(similarities, -np.inf, where=groups[cell_queries, None] == groups[members])
        for _ in range(_NEIGHBOUR_COUNT):
            best, weakest = similarities.argmax(axis=1), scores[cell_queries].argmin(axis=1)
            better = similarities[rows, best] > scores[cell_queries, weakest]
            scores[cell_queries[better], weakest[better]] = similarities[rows, best][better]
            nearest[cell_queries[better], weakest[better]] = members[best[better]]
            similarities[rows, best] = -np.inf
    query, rank = np.nonzero(np.isfinite(scores))
    return np.stack([query, nearest[query, rank]], axis=1)


def _probe_cells(
    descriptors: np.ndarray, queries: np.ndarray, references: np.ndarray, level: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of queries with the references of a cell that they probe. A small set has a single cell."""
    if not len(queries) or not len(references):
        return
    if len(references) <= _MAX_CELL_SIZE or level == _MAX_LEVELS:
        # A cell that is still too large consists of nearly identical images, so a subsample represents it.
        members = references[:: -(-len(references) // _MAX_CELL_SIZE)]
        for start in range(0, len(queries), _QUERY_BATCH_SIZE):
            yield queries[start : start + _QUERY_BATCH_SIZE], members
        return
    centres = descriptors[references[::_MEAN_CELL_SIZE]]
    cell_members = _invert_assignments(references, _assign_cells(descriptors, references, centres, 1), len(centres))
    probed = _assign_cells(descriptors, queries, centres, min(_PROBE_COUNT, len(centres)))
    for cell_queries, members in zip(_invert_assignments(queries, probed, len(centres)), cell_members, strict=True):
        yield from _probe_cells(descriptors, cell_queries, members, level + 1)


def _assign_cells(descriptors: np.ndarray, indices: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` nearest centres of each index, in batches, as the full matrix is quadratic in size."""
    cells = np.empty((len(indices), count), np.int32)
    for start in range(0, len(indices), _QUERY_BATCH_SIZE):
        similarities = descriptors[indices[start : start + _QUERY_BATCH_SIZE]] @ centres.T
        for rank in range(count):
            cells[start : start + len(similarities), rank] = nearest = similarities.argmax(axis=1)
            similarities[np.arange(len(similarities)), nearest] = -np.inf
    return cells


def _invert_assignments(indices: np.ndarray, cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    """Return the `indices` that are assigned to each cell, in their original order."""
    order = np.argsort(cells, axis=None, kind="stable")
    return np.split(indices[order // cells.shape[1]], np.bincount(cells.ravel(), minlength=cell_count).cumsum()[:-1])
