"""Versions of what determines a result besides data and settings: this package's code and its numerical libraries."""

import dataclasses
import functools
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.sources import hash_module_sources

_NUMERICAL_LIBRARIES = ("numpy", "numba", "opencv-python-headless", "pillow", "scikit-learn", "scipy")


@functools.cache
def get_source_version() -> str:
    """Return a hash of the whole package's source, which the driver and all workers must share."""
    package = Path(__file__).parents[1]
    sources = {path.relative_to(package).as_posix(): path.read_bytes() for path in package.rglob("*.py")}
    return compute_digest(sources)[:12]


@functools.cache
def get_library_versions() -> dict[str, str]:
    return {
        name: distribution.version
        for name in _NUMERICAL_LIBRARIES
        for distribution in metadata.distributions(name=name)
    }


@functools.cache
def get_code_version(*dependencies: str) -> str:
    """Return a hash of the numerical libraries and `dependencies`: module names, with their imports, or code hashes."""
    return compute_digest(dependencies, hash_module_sources(*dependencies), get_library_versions())


def find_code_dependencies(value: Any) -> list[str]:
    """Return the modules of the dataclasses and settings within `value`, whose methods a task may call.

    An object that refers to stored data names the code that produced it in a `code_version` attribute.
    """
    dependencies: set[str] = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str | int | float):
            continue
        if isinstance(item, list | tuple):
            pending.extend(item)
            dependencies.add(type(item).__module__)  # a named tuple may have methods
        elif isinstance(item, Mapping):
            pending.extend(item.values())
        elif isinstance(item, BaseModel):
            dependencies.add(type(item).__module__)
            pending.extend(vars(item).values())
        elif dataclasses.is_dataclass(item):
            dependencies.update((type(item).__module__, getattr(item, "code_version", "builtins")))
            pending.extend(getattr(item, field.name) for field in dataclasses.fields(item) if field.compare)
    return sorted(dependencies - {"builtins"})
