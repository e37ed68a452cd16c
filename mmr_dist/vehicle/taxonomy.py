"""A bundle's label taxonomy: models, their makes, and registration aliases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mmr_dist.data.labels import get_label_key
from mmr_dist.data.names.matching import LabelIndex


def normalize_name(name: str) -> str:
    """Return a key that ignores letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\u2010-\u2015\u200b\ufeff-]", "", get_label_key(name))


@dataclass(frozen=True)
class Claim:
    """The labels that an expected name resolves to. A vehicle with any of them satisfies the claim."""

    models: frozenset[str] = frozenset()
    makes: frozenset[str] = frozenset()
    untrained: frozenset[str] = frozenset()  # labels in the registration table that the bundle does not know
    has_untrained_model: bool = False  # the name has a model that the bundle lacks, so `makes` is all that is checked

    def __or__(self, other: Claim) -> Claim:
        return Claim(self.models | other.models, self.makes | other.makes, self.untrained | other.untrained)


@dataclass(frozen=True)
class LabelTaxonomy:
    make_by_model: Mapping[str, str | None]  # for every model, in the order of the recogniser's labels
    registrations: tuple[tuple[str, str], ...] = ()  # a string, and one label or several

    @cached_property
    def models(self) -> tuple[str, ...]:
        return tuple(self.make_by_model)

    @cached_property
    def makes(self) -> tuple[str, ...]:
        return tuple(sorted(filter(None, set(self.make_by_model.values()))))

    @cached_property
    def membership(self) -> np.ndarray:
        """(models, makes), with a 1 at each model's make."""
        return np.array(
            [[model_make == make for make in self.makes] for model_make in self.make_by_model.values()], float
        )

    @property
    def untrained_labels(self) -> list[str]:
        return sorted({label for claim in self._claims.values() for label in claim.untrained})

    def resolve_claim(self, expect: str) -> Claim:
        """Resolve `expect`. The claim is empty if the name is not in the taxonomy."""
        exact = self._claims.get(normalize_name(expect), Claim())
        match = self._index.match_name(expect)
        if exact.makes or exact.untrained:
            return exact if match.states_model else exact | Claim(makes=match.makes)
        if match.labels or exact.models:
            return exact | Claim(match.labels)
        return Claim(makes=match.makes, has_untrained_model=match.states_model and bool(match.makes))

    def add_registrations(self, registrations: Iterable[tuple[str, str]]) -> LabelTaxonomy:
        return replace(self, registrations=(*self.registrations, *registrations))

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.make_by_model)

    @cached_property
    def _label_claims(self) -> dict[str, Claim]:
        claims: dict[str, Claim] = defaultdict(Claim)
        for model in self.models:
            claims[normalize_name(model)] |= Claim(models=frozenset([model]))
        for make in self.makes:
            claims[normalize_name(make)] |= Claim(makes=frozenset([make]))
        # The label `polo` of the make `vw` is a "VW Polo" too.
        for model, model_make in self.make_by_model.items():
            if model_make:
                claims[normalize_name(model_make + model)] |= Claim(models=frozenset([model]))
        return dict(claims)

    @cached_property
    def _claims(self) -> dict[str, Claim]:
        """An alias spelled like a label extends that label, as replacing it could cause false mismatches."""
        claims = defaultdict(Claim, self._label_claims)
        for registration, cell in self.registrations:
            for label in self._split_labels(cell):
                claims[normalize_name(registration)] |= self._label_claims.get(
                    normalize_name(label), Claim(untrained=frozenset([label]))
                )
        return dict(claims)

    def _split_labels(self, cell: str) -> Iterator[str]:
        return filter(
            None, map(str.strip, [cell] if normalize_name(cell) in self._label_claims else re.split("[;,|]", cell))
        )
