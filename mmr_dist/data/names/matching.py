"""Look up a register's name among a fixed set of labels."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from mmr_dist.data.names import lexicon
from mmr_dist.data.names.parsing import VehicleName, get_make_key, parse_vehicle_name


class NameMatch(NamedTuple):
    labels: frozenset[str]  # every label that the name may mean
    makes: frozenset[str]  # the name's make as the labels' makes spell it; empty if no label has that make
    states_model: bool  # false if the name is only a make


class LabelIndex:
    def __init__(self, make_by_label: Mapping[str, str | None]) -> None:
        self._makes: dict[str, set[str]] = defaultdict(set)
        for make in filter(None, make_by_label.values()):
            self._makes[get_make_key(make)].add(make)
        self._make_keys = frozenset(self._makes)
        self._names = {label: parse_vehicle_name(label, make, self._make_keys) for label, make in make_by_label.items()}
        self._labels_by_model: dict[tuple[str, str], list[str]] = defaultdict(list)
        for label, name in self._names.items():
            for model in _list_possible_models(name):
                self._labels_by_model[name.make_family, model].append(label)

    def match_name(self, text: str) -> NameMatch:
        """Return the labels that `text` covers. A generation or body that it does not state excludes none."""
        name = parse_vehicle_name(text, None, self._make_keys)
        if not name.make:
            return self._match_bare_model(text)
        makes = self._makes.get(name.make, set()).union(
            *(makes for key, makes in self._makes.items() if lexicon.TWIN_MAKES.get(key, key) == name.make_family)
        )
        labels = self._narrow_labels(self._find_model_labels(name), name)
        return NameMatch(frozenset(labels), frozenset(makes), bool(name.model))

    def _match_bare_model(self, text: str) -> NameMatch:
        """Match a model that is given without its make, if exactly one make has it."""
        names = [parse_vehicle_name(text, make) for make in {name.make for name in self._names.values()} if make]
        candidates = [(name, labels) for name in names if name.model and (labels := self._find_model_labels(name))]
        labels = self._narrow_labels(candidates[0][1], candidates[0][0]) if len(candidates) == 1 else []
        return NameMatch(frozenset(labels), frozenset(), True)

    def _find_model_labels(self, name: VehicleName) -> list[str]:
        for model in _list_possible_models(name):
            if labels := self._labels_by_model.get((name.make_family, model)):
                return labels
        return self._labels_by_model.get((name.make_family, ""), [])  # a class that is a whole make

    def _narrow_labels(self, labels: list[str], name: VehicleName) -> list[str]:
        if name.body:
            same_body = [label for label in labels if self._names[label].body == name.body]
            labels = same_body or [label for label in labels if not self._names[label].body]
        same_generation = [label for label in labels if self._names[label].generation == name.generation]
        return same_generation if name.generation and same_generation else labels


def _list_possible_models(name: VehicleName) -> list[str]:
    """List the model, then its shorter forms without trailing unrecognized words, which may be trim levels."""
    tokens, models = list(name.model_tokens), [name.model]
    while len(tokens) > 1 and models[-1] not in lexicon.COMPOUND_MODELS:
        last = tokens.pop()
        if last in lexicon.MODEL_SUFFIXES or len(last) < 3 or len(tokens[0]) < 2:
            break
        models.append("".join(tokens))
    return models
