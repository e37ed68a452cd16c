import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import SkippedImage
from mmr_dist.data.skipping import require_usable_images


@pytest.mark.parametrize(("usable", "allowed"), [(90, 10), (5, 3), (0, 0)])
def test_skip_limit_boundary(usable, allowed):
    corrupt = SkippedImage("a.jpg", "is truncated")
    require_usable_images("photos", usable, [corrupt] * allowed)
    with pytest.raises(InputError, match=r"(?s)at most 10%.*a\.jpg is truncated"):
        require_usable_images("photos", usable, [corrupt] * (allowed + 1))
