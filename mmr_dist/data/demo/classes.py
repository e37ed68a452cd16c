"""Fictional makes and models. The class number determines name and appearance, independently of the seed."""

from dataclasses import dataclass

MODELS_PER_MAKE = 3

_MAKE_PREFIXES = ("Ald", "Brev", "Corv", "Dray", "Elm", "Fen", "Galv", "Hal", "Isk", "Jor", "Kest", "Lum", "Norv")
_MAKE_SUFFIXES = ("ora", "ik", "ane", "mont", "etti", "ix", "aro")
_MODEL_NAMES = (
    *("Wren", "Heron", "Plover", "Dune", "Fjord", "Delta", "Maple", "Alder", "Rowan", "Ember", "Flint", "Opal"),
    *("Breeze", "Squall", "Zenith", "Otter", "Marten"),
)


@dataclass(frozen=True)
class Make:
    hash_tag = "Make"  # feeds seeds and stored digests: do not change

    number: int

    @property
    def name(self) -> str:
        series = self.number // (len(_MAKE_PREFIXES) * len(_MAKE_SUFFIXES))
        name = _MAKE_PREFIXES[self.number % len(_MAKE_PREFIXES)] + _MAKE_SUFFIXES[self.number % len(_MAKE_SUFFIXES)]
        return f"{name}{series or ''}".lower()


@dataclass(frozen=True)
class CarModel:
    hash_tag = "CarModel"  # feeds seeds and stored digests: do not change

    number: int

    @property
    def make(self) -> Make:
        return Make(self.number // MODELS_PER_MAKE)

    @property
    def label(self) -> str:
        return f"{self.make.name}_{_MODEL_NAMES[self.number % len(_MODEL_NAMES)].lower()}"
