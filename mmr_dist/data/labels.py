"""Labels that differ only in case, Unicode form or spacing are one label."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import Dataset, Sample
from mmr_dist.data.names.parsing import get_make_key, parse_vehicle_name

DEFAULT_BOX_LABEL = "object"  # the label of boxes whose format gives none


def get_label_key(label: str) -> str:
    """Return a key that is independent of case, Unicode form and repeated whitespace."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def get_group_key(group: str) -> str:
    """Return a key that is independent of case and whitespace, so `AB12 CDE` equals `ab12cde`."""
    return get_label_key(group).replace(" ", "")


def join_make_model(make: str, model: str) -> str:
    """Return `vw_polo` for the `make` `vw` and a `model` of either `polo` or `vw_polo`."""
    make_key, model_key = get_label_key(make), get_label_key(model)
    has_make = model_key.startswith(make_key) and not model_key[len(make_key) :][:1].isalpha()
    return model if has_make else f"{make}_{model}"


def unify_spellings(dataset: Dataset) -> Dataset:
    """Replace every label and make with its most frequent spelling, and add a note for each merge."""
    counts = Counter(name for sample in dataset.samples for name in _iterate_names(sample))
    spellings: dict[str, Counter[str]] = {}
    for name, count in sorted(counts.items()):
        spellings.setdefault(get_label_key(name), Counter())[" ".join(unicodedata.normalize("NFC", name).split())] += (
            count
        )
    canonical = {key: variants.most_common(1)[0][0] for key, variants in spellings.items()}
    notes = [
        f"{' and '.join(map(repr, variants))} are read as one label, {canonical[key]!r}."
        for key, variants in spellings.items()
        if len(variants) > 1
    ]
    by_alphanumeric_key: dict[str, list[str]] = {}
    for key, name in canonical.items():
        by_alphanumeric_key.setdefault("".join(filter(str.isalnum, key)), []).append(name)
    notes += [
        f"{' and '.join(map(repr, similar))} are read as different labels. If they are one, spell them alike."
        for similar in by_alphanumeric_key.values()
        if len({parse_vehicle_name(name).key for name in similar}) > 1
    ]
    renames = {name: canonical[get_label_key(name)] for name in counts}
    samples = dataset.samples
    if any(name != spelling for name, spelling in renames.items()):
        samples = tuple(_rename_labels(sample, renames.__getitem__) for sample in samples)
    return replace(dataset, samples=samples, notes=(*dataset.notes, *notes))


def require_unique_makes(dataset: Dataset) -> None:
    """Raise InputError if one label has several makes, such as `3` for both Mazda and BMW."""
    makes: dict[str, str] = {}
    for sample in dataset.samples:
        if not sample.label or not sample.make:
            continue
        if get_make_key(makes.setdefault(sample.label, sample.make)) != get_make_key(sample.make):
            raise InputError(
                f"The label {sample.label!r} has the make {makes[sample.label]!r}, and {sample.make!r} for "
                f"{sample.name}. Correct that or, if the column names models, give it as --column model=NAME."
            )


def relabel_by_make(dataset: Dataset) -> Dataset:
    """Replace each label with its make, if there is one. These are a logo classifier's classes."""
    samples = (
        replace(
            sample,
            label=sample.make or sample.label,
            boxes=tuple(replace(box, label=box.make or box.label) for box in sample.boxes),
        )
        if sample.make or sample.boxes
        else sample
        for sample in dataset.samples
    )
    return replace(dataset, samples=tuple(samples))


def _iterate_names(sample: Sample) -> Iterator[str]:
    yield from filter(None, (sample.label, sample.make))
    for box in sample.boxes:
        yield from filter(None, (box.label, box.make))


def _rename_labels(sample: Sample, rename: Callable[[str], str]) -> Sample:
    boxes = tuple(replace(box, label=rename(box.label), make=box.make and rename(box.make)) for box in sample.boxes)
    return replace(
        sample, label=sample.label and rename(sample.label), make=sample.make and rename(sample.make), boxes=boxes
    )
