"""The label map: which class each label of a data set is trained as. It is decided here, and a CSV can override it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mmr_dist.core.errors import InputError
from mmr_dist.core.outputs import check_output_path, write_output
from mmr_dist.core.spreadsheet import encode_csv, unescape_cell
from mmr_dist.data import files
from mmr_dist.data.dataset import Dataset, Sample
from mmr_dist.data.labels import get_label_key
from mmr_dist.data.names.merging import merge_labels, merge_makes
from mmr_dist.data.table import MissingColumnsError, read_table

MAX_ROWS = 50_000

_COLUMN_NAMES = {
    "name": ("name", "original", "from", "registration"),
    "label": ("label", "class", "to"),
    "make": ("make",),
}
_MAX_EXAMPLES = 3


class LabelMapRow(NamedTuple):
    name: str  # as the data set spells it
    label: str  # the class
    make: str | None = None


def read_label_map(location: files.Location) -> tuple[LabelMapRow, ...]:
    try:
        table = read_table(location, _COLUMN_NAMES, ["name", "label"])
    except MissingColumnsError:
        raise InputError(
            f"The label map {location} needs the columns name and label. `mmr check --export-label-map` writes one."
        ) from None
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"The label map {location} has {len(table.rows):,} rows, above the limit of {MAX_ROWS:,}.")
    rows: dict[str, LabelMapRow] = {}
    for row in table.rows:
        name, label, make = (" ".join(unescape_cell(row.cells.get(role, "")).split()) for role in _COLUMN_NAMES)
        if not name or not label:
            raise InputError(f"{table.format_location(row)} needs both a name and a label. Complete or remove it.")
        first = rows.setdefault(get_label_key(name), LabelMapRow(name, label, make or None))
        if get_label_key(first.label) != get_label_key(label):
            raise InputError(
                f"{table.format_location(row)} maps {name!r} to {label!r}, and an earlier line to {first.label!r}. "
                "Remove one of them."
            )
    return tuple(sorted(rows.values(), key=lambda row: row.name))


def serialize_label_map(rows: Sequence[LabelMapRow]) -> dict[str, dict[str, str]]:
    """Return the manifest facts that record what `rows` change."""
    facts = {
        "label_map": {row.name: row.label for row in rows if row.name != row.label},
        "label_makes": {row.name: row.make for row in rows if row.make},
    }
    return {name: mapping for name, mapping in facts.items() if mapping}


def deserialize_label_map(facts: Mapping[str, Any]) -> tuple[LabelMapRow, ...]:
    labels, makes = facts.get("label_map", {}), facts.get("label_makes", {})
    return tuple(LabelMapRow(name, labels.get(name, name), makes.get(name)) for name in sorted({*labels, *makes}))


def write_label_map(path: str, dataset: Dataset) -> None:
    """Write the decided label map of `dataset`, with each name's number of objects. No other content is replaced."""
    counts = _count_labels(dataset)[0]
    rows = sorted(decide_label_map(dataset), key=lambda row: (row.label, row.name))
    content = encode_csv([(*LabelMapRow._fields, "count"), *((*row, counts[row.name]) for row in rows)])
    check_output_path(path, "--export-label-map", is_replaceable=lambda existing: existing == content)
    write_output(path, content)


def decide_label_map(dataset: Dataset, overrides: Iterable[LabelMapRow] = ()) -> list[LabelMapRow]:
    """Return a row for each label of `dataset`. A label without an override joins the class of an equivalent name."""
    label_counts, make_by_label = _count_labels(dataset)
    override_by_key = {get_label_key(row.name): row for row in overrides}
    classes = merge_labels(label_counts, make_by_label)
    overridden = {name: override_by_key[key] for name in classes if (key := get_label_key(name)) in override_by_key}
    spellings = {get_label_key(row.label): row.label for row in sorted(overridden.values(), key=lambda row: row.name)}
    # A name that is new since the map was exported follows the plainest overridden name of its class.
    redirected = {classes[name]: overridden[name].label for name in sorted(overridden, key=len, reverse=True)}
    labels = {
        name: overridden[name].label if name in overridden else redirected.get(label, label)
        for name, label in classes.items()
    }
    labels = {name: spellings.get(get_label_key(label), label) for name, label in labels.items()}

    make_votes: dict[str, Counter[str]] = defaultdict(Counter)
    for name in sorted(labels):
        if make := (name in overridden and overridden[name].make) or make_by_label[name]:
            make_votes[labels[name]][make] += label_counts[name]
    makes = merge_makes(sum(make_votes.values(), Counter()), map(set, make_votes.values()))
    class_makes = {label: makes[votes.most_common(1)[0][0]] for label, votes in make_votes.items()}
    return [LabelMapRow(name, label, class_makes.get(label)) for name, label in sorted(labels.items())]


def apply_label_map(dataset: Dataset, rows: Iterable[LabelMapRow]) -> Dataset:
    """Relabel `dataset`. Labels without a row are unchanged."""
    row_by_key = {get_label_key(row.name): row for row in rows}
    label_counts, make_by_label = _count_labels(dataset)
    changes = {
        name: row
        for name in label_counts
        if (row := row_by_key.get(get_label_key(name))) and (row.label, row.make) != (name, make_by_label[name])
    }
    if not changes:
        return dataset
    return replace(dataset, samples=tuple(_relabel_sample(sample, changes) for sample in dataset.samples))


def normalize_labels(dataset: Dataset, overrides: Iterable[LabelMapRow] = ()) -> Dataset:
    """Apply the decided label map, and add a note on what it merged."""
    rows = decide_label_map(dataset, overrides)
    relabelled = apply_label_map(dataset, rows)
    if not (changed := [row for row in rows if row.name != row.label]):
        return relabelled
    examples = ", ".join(f"{row.name!r} as {row.label!r}" for row in changed[:_MAX_EXAMPLES])
    note = (
        f"{len(rows):,} names are read as {len({row.label for row in rows}):,} classes, such as {examples}. "
        "`mmr check --export-label-map FILE.csv` lists them all, and `--set label_map=FILE.csv` overrides them."
    )
    return replace(relabelled, notes=(*dataset.notes, note))


def align_labels(dataset: Dataset, known_names: Iterable[str]) -> Dataset:
    """Spell each label and make of `dataset` as the equivalent one of `known_names`, a model's labels and makes."""
    label_counts, make_by_label = _count_labels(dataset)
    known_by_key = {get_label_key(name): name for name in known_names}
    make_by_key = {get_label_key(label): make for label, make in make_by_label.items()}
    makes = {name: make_by_key.get(key) for key, name in known_by_key.items()} | make_by_label
    names = [*known_by_key.values(), *label_counts, *filter(None, make_by_label.values())]
    classes = merge_labels(dict.fromkeys(names, 1), makes)
    known_by_class = defaultdict(list)
    for name in known_by_key.values():
        known_by_class[classes[name]].append(name)

    def align_name(name: str) -> str:
        equivalents = known_by_class[classes[name]] or [classes[name]]  # spellings of an unknown class are merged too
        return known_by_key.get(get_label_key(name)) or (equivalents[0] if len(equivalents) == 1 else name)

    rows = [LabelMapRow(name, align_name(name), make and align_name(make)) for name, make in make_by_label.items()]
    return apply_label_map(dataset, rows)


def _count_labels(dataset: Dataset) -> tuple[Counter[str], dict[str, str | None]]:
    """Return the number of objects and the most frequent make of each label."""
    pairs = Counter((box.label, box.make) for sample in dataset.samples for box in sample.boxes)
    pairs.update((sample.label, sample.make) for sample in dataset.samples if sample.label and not sample.boxes)
    counts: Counter[str] = Counter()
    makes: dict[str, str | None] = {}
    for (label, make), count in sorted(pairs.items(), key=lambda item: (-item[1], item[0][1] or "")):
        counts[label] += count
        makes[label] = makes.get(label) or make
    return counts, makes


def _relabel_sample(sample: Sample, changes: Mapping[str, LabelMapRow]) -> Sample:
    boxes = tuple(
        replace(box, label=row.label, make=row.make or box.make) if (row := changes.get(box.label)) else box
        for box in sample.boxes
    )
    if row := changes.get(sample.label or ""):
        return replace(sample, label=row.label, make=row.make or sample.make, boxes=boxes)
    return replace(sample, boxes=boxes)
