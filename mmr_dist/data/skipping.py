"""The limit on the number of unusable images that a run may skip."""

from collections.abc import Sequence

from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import SkippedImage, UnlabelledImage

MAX_SKIPPED_FRACTION = 0.1
MIN_SKIP_LIMIT = 3  # files, so that one corrupt file does not stop a small data set

_MAX_EXAMPLES = 3


def require_usable_images(source: str, usable_count: int, skipped: Sequence[SkippedImage]) -> None:
    """Raise InputError if the number of `skipped` images indicates a systematic problem with the data set."""
    skipped = [item for item in skipped if not isinstance(item, UnlabelledImage)]
    total = usable_count + len(skipped)
    if not skipped or (usable_count and len(skipped) <= max(MIN_SKIP_LIMIT, MAX_SKIPPED_FRACTION * total)):
        return
    examples = "; ".join(f"{item.name} {item.reason}" for item in skipped[:_MAX_EXAMPLES])
    raise InputError(
        f"{len(skipped):,} of the {total:,} images of {source} cannot be used, and a run skips at most "
        f"{MAX_SKIPPED_FRACTION:.0%}. Repair or remove them; `mmr check` lists them all. For example: {examples}."
    )
