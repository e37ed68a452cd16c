import numpy as np
import pytest

from mmr_dist.data.deduplication.alignment import align_pairs
from mmr_dist.data.deduplication.similarity import SimilarityIndex
from tests.data.synthetic_images import PERTURBATIONS, create_logos, fingerprint_images


@pytest.mark.parametrize("change", ["relit", "recompressed"])
def test_aligned_pair_matches_reference_correlation(change):
    logo = create_logos(1)[0]
    features = SimilarityIndex.from_thumbnails(fingerprint_images([logo, PERTURBATIONS[change](logo)])[2], 2).features
    coarse, fine = features["scene.coarse"], features["scene.fine"]
    first, second = fine[:, 1:-1, 1:-1].astype(float)
    expected = (first * second).sum() / np.sqrt((first**2).sum() * (second**2).sum())
    assert align_pairs(coarse, fine, np.array([[0, 1]]))[0, 0] == pytest.approx(expected, abs=0.003)
