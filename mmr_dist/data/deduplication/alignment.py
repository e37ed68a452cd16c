"""Affine alignment of thumbnail pairs, and their correlation after alignment."""

import numpy as np

from mmr_dist.core.accelerate import vector_kernel

# Column indices in the result of `align_pairs`.
CORRELATION, MAX_PATCH_ERROR = range(2)

_SEARCH_RADIUS = 4  # coarse pixels: a quarter of the thumbnail size
_MIN_OVERLAP_FRACTION = 0.55
_MIN_COARSE_CORRELATION = 0.5  # pairs below this skip the fine alignment
_MAX_ITERATIONS = 10
_CONVERGENCE_TOLERANCE = 0.002  # minimum correlation gain per iteration
_DAMPING = 0.8
_PATCH_SIZE = 4  # fine pixels
# Rows of the scratch buffer. Rows before _WARPED hold the Jacobian of the pixels with respect to the warp.
_WARPED, _INSIDE, _ERROR, _SCRATCH_ROWS = range(6, 10)


@vector_kernel
def align_pairs(coarse: np.ndarray, fine: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Align each pair of indices into the (n, 16, 16) `coarse` and (n, 32, 32) `fine` int8 thumbnails.

    Returns the correlation and the maximum mean squared error of any patch, relative to the thumbnails' variance.
    The horizontally mirrored thumbnail is also tried.
    """
    results = np.zeros((len(pairs), 2), np.float32)
    coarse_fixed, coarse_moving = np.empty(coarse.shape[1:], np.float32), np.empty(coarse.shape[1:], np.float32)
    fine_fixed, fine_moving = np.empty(fine.shape[1:], np.float32), np.empty(fine.shape[1:], np.float32)
    scratch = np.empty((_SCRATCH_ROWS, fine_fixed.size), np.float32)
    warp = np.empty(6, np.float32)
    no_mirror = np.bool_(False)  # with a literal, Numba would compile `_load_normalized` twice
    for row in range(len(pairs)):
        first, second = pairs[row, 0], pairs[row, 1]
        _load_normalized(coarse_fixed, coarse[first], no_mirror)
        best_shift_score = -1.0
        for mirror in (False, True):
            _load_normalized(coarse_moving, coarse[second], mirror)
            shift_score = _find_best_shift(coarse_fixed, coarse_moving, warp)
            if shift_score <= best_shift_score:
                continue
            best_shift_score = shift_score
            if _refine_warp(coarse_fixed, coarse_moving, warp, scratch) < _MIN_COARSE_CORRELATION:
                continue
            _load_normalized(fine_fixed, fine[first], no_mirror)
            _load_normalized(fine_moving, fine[second], mirror)
            correlation = _refine_warp(fine_fixed, fine_moving, warp, scratch)
            if correlation > results[row, CORRELATION]:
                results[row, CORRELATION] = correlation
                results[row, MAX_PATCH_ERROR] = _compute_max_patch_error(scratch[_ERROR], len(fine_fixed))
    return results


@vector_kernel
def _load_normalized(target: np.ndarray, thumbnail: np.ndarray, mirror: bool | np.bool_) -> None:
    """Copy `thumbnail` into `target` as floats with unit variance."""
    size = len(thumbnail)
    energy = np.float32(1e-3)
    for y in range(size):
        for x in range(size):
            value = np.float32(thumbnail[y, size - 1 - x if mirror else x])
            target[y, x] = value
            energy += value * value
    gain = np.float32(size / np.sqrt(energy))
    for y in range(size):
        for x in range(size):
            target[y, x] *= gain


@vector_kernel
def _find_best_shift(fixed: np.ndarray, moving: np.ndarray, warp: np.ndarray) -> float:
    """Set `warp` to the integer shift with the maximum cross-correlation, and return that maximum."""
    size = len(fixed)
    best = -np.inf
    for index in range(6):
        warp[index] = 0
    fixed_pixels, moving_pixels = fixed.reshape(-1), moving.reshape(-1)
    for dy in range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1):
        for dx in range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1):
            # Wrapping across rows adds a little noise, but gives a single loop that vectorizes.
            offset = dy * size + dx
            fixed_slice, moving_slice = fixed_pixels[max(0, -offset) :], moving_pixels[max(0, offset) :]
            total = np.float32(0)
            for index in range(size * size - abs(offset)):
                total += fixed_slice[index] * moving_slice[index]
            if total > best:
                best, warp[2], warp[5] = float(total), 2 * dx / size, 2 * dy / size
    return best


@vector_kernel
def _refine_warp(fixed: np.ndarray, moving: np.ndarray, warp: np.ndarray, scratch: np.ndarray) -> float:
    """Optimize `warp`, a displacement in [-1, 1] coordinates, by Lucas-Kanade. Returns the correlation.

    In centred coordinates the Hessian is nearly diagonal, so each parameter takes an independent Newton step.
    """
    size, fixed_pixels = len(fixed), fixed.reshape(-1)
    warped, inside, errors = scratch[_WARPED], scratch[_INSIDE], scratch[_ERROR]
    _compute_jacobian(fixed, scratch)
    correlation = 0.0
    for _ in range(_MAX_ITERATIONS):
        if _warp_image(moving, warp, warped, inside) < _MIN_OVERLAP_FRACTION * (size - 2) ** 2:
            return 0.0
        product, fixed_energy, warped_energy = np.float32(0), np.float32(1e-3), np.float32(1e-3)
        for pixel in range(size * size):
            value = fixed_pixels[pixel] * inside[pixel]
            errors[pixel] = value - warped[pixel]
            product += value * warped[pixel]
            fixed_energy += value * value
            warped_energy += warped[pixel] * warped[pixel]
        previous, correlation = correlation, product / np.sqrt(fixed_energy * warped_energy)
        if correlation - previous < _CONVERGENCE_TOLERANCE:
            break
        for parameter in range(6):
            jacobian, gradient, hessian = scratch[parameter], np.float32(0), np.float32(1e-3)
            for pixel in range(size * size):
                gradient += jacobian[pixel] * errors[pixel]
                hessian += jacobian[pixel] * jacobian[pixel] * inside[pixel]
            warp[parameter] += _DAMPING * gradient / hessian
    return correlation


@vector_kernel
def _compute_jacobian(fixed: np.ndarray, scratch: np.ndarray) -> None:
    size = len(fixed)
    for y in range(size):
        for x in range(size):
            u, v = (2 * x + 1) / size - 1, (2 * y + 1) / size - 1
            dx = (fixed[y, min(x + 1, size - 1)] - fixed[y, max(x - 1, 0)]) * size / 4
            dy = (fixed[min(y + 1, size - 1), x] - fixed[max(y - 1, 0), x]) * size / 4
            pixel = y * size + x
            scratch[0, pixel], scratch[1, pixel], scratch[2, pixel] = dx * u, dx * v, dx
            scratch[3, pixel], scratch[4, pixel], scratch[5, pixel] = dy * u, dy * v, dy


@vector_kernel
def _warp_image(moving: np.ndarray, warp: np.ndarray, warped: np.ndarray, inside: np.ndarray) -> int:
    """Warp `moving` bilinearly. Border and out-of-bounds pixels are 0 in both outputs. Returns the valid count."""
    size = len(moving)
    centre, last = np.float32((size - 1) / 2), np.float32(size - 1)
    for pixel in range(size * size):
        warped[pixel] = inside[pixel] = 0
    count = 0
    x_step, y_step = np.float32(1) + warp[0], warp[3]
    for y in range(1, size - 1):
        source_x = np.float32(warp[1] * (y - centre) + warp[2] * size / 2 - warp[0] * centre)
        source_y = np.float32(y + warp[4] * (y - centre) + warp[5] * size / 2 - warp[3] * centre)
        for pixel in range(np.uint64(y * size + 1), np.uint64((y + 1) * size - 1)):
            source_x, source_y = source_x + x_step, source_y + y_step
            if 0 <= source_x < last and 0 <= source_y < last:
                # Unsigned indices avoid Numba's negative-index check.
                left, top = np.uint32(source_x), np.uint32(source_y)
                right, bottom = left + np.uint32(1), top + np.uint32(1)
                weight_x, weight_y = source_x - np.float32(left), source_y - np.float32(top)
                upper = moving[top, left] + weight_x * (moving[top, right] - moving[top, left])
                lower = moving[bottom, left] + weight_x * (moving[bottom, right] - moving[bottom, left])
                warped[pixel], inside[pixel] = upper + weight_y * (lower - upper), 1
                count += 1
    return count


@vector_kernel
def _compute_max_patch_error(errors: np.ndarray, size: int) -> float:
    max_error = 0.0
    for top in range(1, size - _PATCH_SIZE, 2):
        for left in range(1, size - _PATCH_SIZE, 2):
            total = 0.0
            for y in range(top, top + _PATCH_SIZE):
                for x in range(left, left + _PATCH_SIZE):
                    total += errors[y * size + x] ** 2
            max_error = max(max_error, total)
    return max_error / _PATCH_SIZE**2
