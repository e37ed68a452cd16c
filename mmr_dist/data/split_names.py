"""Which names divide a data set into training, validation and test splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

# "other" is a sibling directory of the splits that is not a split itself.
SplitName = Literal["train", "val", "test", "other"]

_SPLIT_KEYWORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "holdout"), "test"),
}


def parse_split_name(name: str) -> SplitName | None:
    """Return the split that a name such as `valid`, `cars_test` or `instances_train2017` denotes."""
    return next(
        (_SPLIT_KEYWORDS[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in _SPLIT_KEYWORDS), None
    )


def find_split_directories(names: Collection[str]) -> dict[str, SplitName]:
    """Return the sibling directory `names` that are splits. Next to `car` and `bus`, `train` is a class."""
    named = {name: split for name in names if (split := parse_split_name(name))}
    if len(set(named.values())) > 1:
        return named
    exact = {name: split for name, split in named.items() if name.lower() in _SPLIT_KEYWORDS}
    return {name: split for name, split in exact.items() if split == "test" or len(exact) == len(names)}


def assign_directory_splits(directories: Iterable[str]) -> dict[str, tuple[SplitName | None, tuple[str, ...]]]:
    """Map each relative directory to its split and to its path without the split's name."""
    paths = {directory: tuple(filter(None, directory.split("/"))) for directory in set(directories)}
    children = defaultdict(set)
    for path in paths.values():
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    splits = {parent: find_split_directories(names) for parent, names in children.items()}

    def assign_split(path: tuple[str, ...]) -> tuple[SplitName | None, tuple[str, ...]]:
        for depth, name in enumerate(path):
            siblings = splits[path[:depth]]
            if name in siblings:
                return siblings[name], path[:depth] + path[depth + 1 :]
            if "train" in siblings.values():
                return "other", path
        return None, path

    return {directory: assign_split(path) for directory, path in paths.items()}
