"""Reduces 16-bit grey and colour pixels to 8 bits."""

import numpy as np

_MIN_PEAK_FRACTION = 0.9  # of the full scale of 10 or 14 bits


def reduce_bit_depth(pixels: np.ndarray) -> np.ndarray:
    return (pixels >> (_infer_bit_depth(pixels) - 8)).clip(0, 255).astype(np.uint8)


def _infer_bit_depth(pixels: np.ndarray) -> int:
    """Cameras write 10 to 14 bits into 16-bit files without recording the depth.

    The smallest depth that fits would brighten a dark frame 4 or 16 times more than its neighbours. So the depth is 12
    or 16, unless the peak is near the full scale of 10 or 14 bits.
    """
    peak = int(pixels.max())
    if not (pixels % 257).any():  # 8-bit values that were scaled to 16 bits
        return 16
    for bits in (10, 14):
        if _MIN_PEAK_FRACTION * (1 << bits) <= peak < 1 << bits:
            return bits
    return 12 if peak < 1 << 12 else 16
