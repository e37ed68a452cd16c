"""Decide which labels of a data set name one class, and how that class is spelled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from mmr_dist.data.names import lexicon
from mmr_dist.data.names.parsing import VehicleName, get_make_key, parse_vehicle_name, split_tokens

_MIN_MAKES_SHARING_TRIM = 2


def merge_labels(label_counts: Mapping[str, int], make_by_label: Mapping[str, str | None]) -> dict[str, str]:
    """Map each label to its class's name. A label that merges with no other keeps its spelling."""
    other_makes = frozenset(get_make_key(make) for make in make_by_label.values() if make)
    names = {label: parse_vehicle_name(label, make_by_label.get(label), other_makes) for label in label_counts}
    names = _remove_default_bodies(_remove_shared_suffixes(names))
    classes = defaultdict(list)
    for label, name in names.items():
        classes[name.key].append(label)
    merged: dict[str, str] = {}
    for labels in classes.values():
        shortest = min(labels, key=lambda label: (names[label].suffix_count, -label_counts[label], label))
        class_name = _remove_suffix_words(shortest, names[shortest]) if len(labels) > 1 else shortest
        merged |= dict.fromkeys(labels, class_name)
    return merged


def merge_makes(make_counts: Mapping[str, int], makes_by_class: Iterable[set[str]]) -> dict[str, str]:
    """Map each make to its most frequent synonym. Twin makes merge only if one class is labelled with both."""
    twins = {
        key: lexicon.TWIN_MAKES[key]
        for keys in ({get_make_key(make) for make in makes} for makes in makes_by_class)
        for key in keys
        if lexicon.TWIN_MAKES.get(key) in keys
    }
    keys = {make: twins.get(key := get_make_key(make), key) for make in make_counts}
    spellings: dict[str, str] = {}
    for make in sorted(make_counts, key=lambda make: (-make_counts[make], make)):
        spellings.setdefault(keys[make], make)
    return {make: spellings[key] for make, key in keys.items()}


def _remove_shared_suffixes(names: Mapping[str, VehicleName]) -> dict[str, VehicleName]:
    """Remove trim levels that the lexicon lacks: words that extend the models of several makes."""
    models = {(name.make, name.model) for name in names.values()}
    extensions = {
        label: name.model_tokens[-1]
        for label, name in names.items()
        if len(name.model_tokens) > 1
        and (name.make, "".join(name.model_tokens[:-1])) in models
        and name.model_tokens[-1].isalpha()
        and name.model_tokens[-1] not in lexicon.MODEL_SUFFIXES
        and name.model not in lexicon.COMPOUND_MODELS
    }
    make_counts = Counter(word for word, _ in {(word, names[label].make) for label, word in extensions.items()})
    return {
        label: name._replace(model_tokens=name.model_tokens[:-1], suffix_count=name.suffix_count + 1)
        if label in extensions and make_counts[extensions[label]] >= _MIN_MAKES_SHARING_TRIM
        else name
        for label, name in names.items()
    }


def _remove_default_bodies(names: Mapping[str, VehicleName]) -> dict[str, VehicleName]:
    """Merge `Focus Hatchback` with `Focus`, unless another ordinary body such as `Focus Saloon` occurs too."""
    bodies = defaultdict(set)
    for name in names.values():
        if not name.body or name.body in lexicon.DEFAULT_BODIES:
            bodies[name._replace(body="").key].add(name.body)
    return {
        label: name._replace(body="", suffix_count=name.suffix_count + 1)
        if name.body and bodies[name._replace(body="").key] == {"", name.body}
        else name
        for label, name in names.items()
    }


def _remove_suffix_words(label: str, name: VehicleName) -> str:
    """Return the shortest leading words of `label` that still parse to the class of `name`."""
    words = label.split()
    for count in range(1, len(words) if name.suffix_count else 0):
        candidate = " ".join(words[:count])
        if split_tokens(candidate) and parse_vehicle_name(candidate, name.make).key == name.key:
            return candidate
    return label
