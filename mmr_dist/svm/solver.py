"""A binary SVM solver for RBF kernel matrices that many fits share.

It is sequential minimal optimisation with second-order selection (Fan, Chen and Lin, 2005), and stops by LIBSVM's
rule, so it finds LIBSVM's solution. It reads the matrix in place, and its inner loops have no branches.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from mmr_dist.core.accelerate import kernel

TOLERANCE = 1e-3  # on the optimality gap, in units of the margin
_MAX_STEPS_PER_SAMPLE = 200  # far more than convergence takes; it terminates a stall in float32
_EXCLUSION_PENALTY = np.float32(1e15)  # added to a residual so that its row is not selected


def solve_path(
    gram: np.ndarray, signs: np.ndarray, weights: np.ndarray, c_values: Iterable[float], tolerance: float = TOLERANCE
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield (coefficients, bias) for each of the ascending `c_values`, warm-starting from the previous solution.

    `gram` is (n, n) float32 with ones on its diagonal, and `signs` is +1 or -1 for each row. A row of weight 2 counts
    as two rows, and one of weight 0 is left out. The decision value of x is `K(x, rows) @ coefficients + bias`.
    """
    coefficients = np.zeros(len(signs))
    residuals = signs.astype(np.float32)
    for c_value in c_values:
        limits = signs * weights * float(c_value)
        lower, upper = np.minimum(limits, 0), np.maximum(limits, 0)
        _run_smo(gram, lower, upper, coefficients, residuals, np.float32(tolerance))
        yield coefficients.copy(), _compute_bias(residuals, coefficients < upper, coefficients > lower)


def _compute_bias(residuals: np.ndarray, can_rise: np.ndarray, can_fall: np.ndarray) -> float:
    on_margin = can_rise & can_fall
    if on_margin.any():
        return float(residuals[on_margin].mean(dtype=np.float64))
    if can_rise.any() and can_fall.any():
        return float(residuals[can_rise].max() + residuals[can_fall].min()) / 2
    # All samples have the same sign, so the decision function is constant.
    return 1.0 if can_rise.any() else -1.0


@kernel
def _run_smo(
    gram: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    coefficients: np.ndarray,
    residuals: np.ndarray,
    tolerance: np.float32,
) -> None:
    """Run SMO in place, keeping `residuals` equal to `signs - gram @ coefficients`."""
    count = len(residuals)
    zero, one, min_distance = np.float32(0), np.float32(1), np.float32(1e-6)
    cannot_rise, cannot_fall = np.empty(count, np.float32), np.empty(count, np.float32)
    for row in range(count):
        cannot_rise[row] = zero if coefficients[row] < upper[row] else _EXCLUSION_PENALTY
        cannot_fall[row] = zero if coefficients[row] > lower[row] else _EXCLUSION_PENALTY
    gains = np.empty(count, np.float32)
    gain_bits = gains.view(np.int32)

    for _ in range(_MAX_STEPS_PER_SAMPLE * count):
        for row in range(count):
            gains[row] = residuals[row] - cannot_rise[row]
        rising = _argmax(gain_bits)
        top, rising_kernel = gains[rising], gram[rising]
        for row in range(count):
            gap = top - residuals[row] - cannot_fall[row]
            gain = gap * gap / max(one - rising_kernel[row], min_distance)
            gains[row] = gain if gap > tolerance else zero
        falling = _argmax(gain_bits)
        if gains[falling] == zero:
            return

        upper_slack, lower_slack = upper[rising] - coefficients[rising], coefficients[falling] - lower[falling]
        newton_step = (top - residuals[falling]) / (2.0 * max(one - rising_kernel[falling], min_distance))
        step = min(newton_step, min(upper_slack, lower_slack))
        coefficients[rising] = upper[rising] if step == upper_slack else coefficients[rising] + step
        coefficients[falling] = lower[falling] if step == lower_slack else coefficients[falling] - step
        cannot_rise[rising], cannot_fall[rising] = _EXCLUSION_PENALTY if step == upper_slack else zero, zero
        cannot_fall[falling], cannot_rise[falling] = _EXCLUSION_PENALTY if step == lower_slack else zero, zero
        falling_kernel, shift = gram[falling], np.float32(step)
        for row in range(count):
            residuals[row] -= shift * (rising_kernel[row] - falling_kernel[row])


@kernel
def _argmax(bits: np.ndarray) -> int:
    """Return the last index of the maximum float32, given the bits: integer maxima vectorise, float maxima do not."""
    maximum = np.int32(-(2**31))
    for row in range(len(bits)):
        # Flipping a negative float's lower bits makes the integers sort as the floats do.
        bits_in_order = np.int32(bits[row] ^ np.int32((bits[row] >> 31) & 0x7FFFFFFF))
        maximum = max(maximum, bits_in_order)
    max_bits = np.int32(maximum ^ np.int32((maximum >> 31) & 0x7FFFFFFF))
    index = np.int32(0)
    for row in range(len(bits)):
        index = max(index, np.int32(row) if bits[row] == max_bits else np.int32(0))
    return int(index)
