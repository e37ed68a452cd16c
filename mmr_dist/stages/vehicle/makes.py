"""Inference of each model's make from the `make` of its boxes."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import Sample


def infer_model_makes(samples: Iterable[Sample]) -> dict[str, str | None]:
    """Return each model's majority make, sorted by model. Blank or mistyped cells are outvoted."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        for box in sample.boxes:
            if not box.ignore:
                votes[box.label].update([box.make] if box.make else [])
    return {model: _select_majority_make(model, votes[model]) for model in sorted(votes)}


def _select_majority_make(model: str, votes: Counter[str]) -> str | None:
    if not votes:
        return None
    ((make, count),) = votes.most_common(1)
    if 2 * count <= votes.total():
        raise InputError(
            f"The boxes labelled '{model}' have the makes {' and '.join(sorted(votes))}, and a model is of one make. "
            "Correct the make column, or give each make's model a label of its own."
        )
    return make
