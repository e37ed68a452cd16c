import pytest

from mmr_dist.inference.frame_fusion import fuse_predictions
from tests.vehicle.factories import create_vehicle

POLO, KA = create_vehicle("vw_polo"), create_vehicle("ford_ka")
BLURRED = create_vehicle(None, {"ford_ka": 0.3, "vw_polo": 0.1})


def test_clear_frames_decide_among_unknown_ones():
    index, fused = fuse_predictions([BLURRED, POLO, BLURRED, POLO, BLURRED])
    assert (index, fused.label, fused.make, fused.ranking[0].label) == (1, "vw_polo", "vw", "vw_polo")


def test_repeated_frames_add_no_confidence():
    assert fuse_predictions([POLO] * 9)[1].score == pytest.approx(POLO.score)


@pytest.mark.parametrize("frames", [[POLO, KA], [POLO, POLO, KA], [POLO, *[BLURRED] * 12]])
def test_weak_or_contradicted_support_is_unknown(frames):
    fused = fuse_predictions(frames)[1]
    assert (fused.label, fused.make) == (None, None)


def test_frames_that_name_siblings_still_give_the_make():
    fused = fuse_predictions([POLO, create_vehicle("vw_golf")])[1]
    assert (fused.label, fused.make) == (None, "vw")
