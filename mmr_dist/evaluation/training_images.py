"""The fingerprints of a bundle's training images, split over files that each stay below the format's size limit."""

from itertools import count, takewhile

import numpy as np

from mmr_dist.bundle.format import TRAINING, StoredBundle, decode_arrays, encode_arrays
from mmr_dist.data.deduplication.leakage import ImageFingerprints

_MAX_IMAGES_PER_FILE = 100_000  # at most 0.2 GB, and a few times that in memory while it is encoded


def encode_training_images(fingerprints: ImageFingerprints) -> dict[str, bytes]:
    """Return the bundle's side files by name."""
    files, image_indices = {}, fingerprints.groups[:, 0]
    for file_index, start in enumerate(range(0, len(fingerprints.content_hashes), _MAX_IMAGES_PER_FILE)):
        rows = slice(start, start + _MAX_IMAGES_PER_FILE)
        groups = fingerprints.groups[(image_indices >= rows.start) & (image_indices < rows.stop)] - (start, 0)
        subset = ImageFingerprints(fingerprints.content_hashes[rows], fingerprints.thumbnails[rows], groups)
        files[_get_file_name(file_index)] = encode_arrays(subset.to_arrays())
    return files


def read_training_images(bundle: StoredBundle) -> ImageFingerprints | None:
    """Return None if the bundle has no fingerprints, as an exported one does not."""
    names = takewhile(bundle.manifest.files.__contains__, map(_get_file_name, count()))
    subsets = [ImageFingerprints.from_arrays(decode_arrays(bundle.read(name))) for name in names]
    if not subsets:
        return None
    starts = np.cumsum([0, *(len(subset.content_hashes) for subset in subsets[:-1])])
    return ImageFingerprints(
        np.concatenate([subset.content_hashes for subset in subsets]),
        np.concatenate([subset.thumbnails for subset in subsets]),
        np.concatenate([subset.groups + np.array([start, 0]) for subset, start in zip(subsets, starts, strict=True)]),
    )


def _get_file_name(file_index: int) -> str:
    return TRAINING.replace(".", f"-{file_index + 1}.") if file_index else TRAINING
