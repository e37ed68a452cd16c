"""Content hashes, and the random generators that are keyed by them."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel


def compute_digest(*values: Any) -> str:
    """32 hex digits that depend on the values alone, in any process.

    Accepts numbers, text, bytes, arrays, containers, settings and dataclasses. Dataclass fields with `compare=False`
    are excluded, which keeps URIs out of keys. A dataclass is identified by its `hash_tag` attribute, or else by its
    name: give a tag to each one that feeds a seed or a stored digest, so that a rename cannot change results.
    """
    state = hashlib.sha256()
    _update_hash(state, values)
    return state.hexdigest()[:32]


def create_rng(seed: int, *key: Any) -> np.random.Generator:
    """Create a generator from `seed` and a `key` that names its purpose, so that task order cannot affect it."""
    return np.random.default_rng(int(compute_digest(seed, key), 16))


def _update_hash(state: Any, value: Any) -> None:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        state.update(f"{value!a};".encode())
    elif isinstance(value, bytes):
        state.update(b"bytes %d;" % len(value))
        state.update(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        state.update(f"array {value.dtype} {value.shape};".encode())
        state.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    elif isinstance(value, list | tuple | range):
        state.update(b"list %d;" % len(value))
        for item in value:
            _update_hash(state, item)
    elif isinstance(value, Mapping):
        _update_hash(state, sorted(value.items()))
    elif isinstance(value, BaseModel):
        _update_hash(state, value.model_dump())
    elif dataclasses.is_dataclass(value):
        field_values = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
        _update_hash(state, (getattr(value, "hash_tag", type(value).__qualname__), field_values))
    else:
        raise TypeError(f"A {type(value).__name__} has no content hash.")
