"""Intensity transforms of greyscale crops: histogram equalization and photometric augmentation."""

import cv2
import numpy as np

_HISTOGRAM_SIGMA = 2  # grey levels
HISTOGRAM_EXPONENT = 0.6  # 1 is full equalization, which amplifies the noise of flat areas; 0 is none
_MAX_LOG_GAMMA = 0.9
_SATURATION_RATE, _BLUR_RATE, _INVERSION_RATE = 0.3, 0.4, 0.25


def smooth_histograms(histograms: np.ndarray) -> np.ndarray:
    """Blur each row of (n, 256) histograms."""
    return cv2.GaussianBlur(histograms, (0, 1), _HISTOGRAM_SIGMA)


def equalize_histogram(crop: np.ndarray) -> np.ndarray:
    """Partially equalize a uint8 crop, so that specular highlights do not outweigh dim edges. Returns float32."""
    histogram = np.bincount(crop.reshape(-1), minlength=256).astype(np.float32)
    cumulative = np.cumsum(smooth_histograms(histogram[None])[0] ** HISTOGRAM_EXPONENT)
    return (cumulative * (255 / cumulative[-1]))[crop]


def sample_photometric_jitter(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a float32 copy with random gamma, saturation (glare), blur and polarity."""
    intensities = crop.astype(np.float32) - crop.min()
    intensities = (intensities / (intensities.max() + 1)) ** float(np.exp(rng.uniform(-1, 1) * _MAX_LOG_GAMMA))
    if rng.random() < _SATURATION_RATE:
        intensities = np.minimum(intensities * rng.uniform(1, 2), 1)
    if rng.random() < _BLUR_RATE:
        intensities = cv2.GaussianBlur(intensities, (0, 0), rng.uniform(0.5, 1.8))
    # Chrome is lighter than dark paint and darker than light paint.
    if rng.random() < _INVERSION_RATE:
        intensities = 1 - intensities
    return 255 * intensities
