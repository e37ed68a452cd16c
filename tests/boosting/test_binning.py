import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mmr_dist.boosting.binning import Binning


def test_bins_include_upper_edge_and_clip_outliers():
    binning = Binning.from_range(np.array([0]), np.array([500]))
    assert binning.apply(np.array([[-99, 0, 0.1, 2, 2.1, 500, 9999]])).tolist() == [[0, 0, 1, 1, 2, 250, 255]]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(arrays(np.float32, (2, 6), elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_a_raw_threshold_splits_exactly_as_its_bin_does(raw):
    binning, thresholds = Binning.fit(raw[:, :4]), np.arange(256, dtype=np.uint8)
    for feature in range(2):
        edges = binning.to_raw_thresholds(np.full(256, feature), thresholds)
        values = np.concatenate([raw[feature], edges, np.nextafter(edges[:-1], np.float32(np.inf))])
        binned = binning[feature : feature + 1].apply(values[None])[0]
        assert np.isfinite(edges).all()
        np.testing.assert_array_equal(values > edges[:, None], binned > thresholds[:, None])


def test_an_outlier_costs_no_resolution():
    raw = np.append(np.linspace(0, 1, 999), 1e9)[None]
    assert len(np.unique(Binning.fit(raw).apply(raw))) >= 127


def test_a_feature_that_is_almost_always_zero_keeps_its_rare_values():
    raw = np.append(np.zeros(998), [500, 900])[None]
    assert len(np.unique(Binning.fit(raw).apply(raw))) == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_must_be_finite(bad):
    with pytest.raises(ValueError, match="finite"):
        Binning.fit(np.array([[0, bad, 1]]))
