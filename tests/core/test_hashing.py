from dataclasses import dataclass, field

import numpy as np
import pytest

from mmr_dist.core.hashing import compute_digest, create_rng


@dataclass
class Location:
    key: str
    place: str = field(compare=False)


@dataclass
class Other:
    key: str


def test_different_values_have_different_digests():
    values = [1, 1.0, "1", b"1", None, [1], [[1]], ["a", "b"], ["ab"], Location("a", ""), Other("a"), {"a": 1}]
    values += [np.zeros(4, np.uint8), np.zeros((2, 2), np.uint8), np.zeros(4, np.int8)]
    assert len(set(map(compute_digest, values))) == len(values)


def test_digest_ignores_key_order_strides_and_uncompared_fields():
    assert compute_digest({"a": 1, "b": 2}) == compute_digest({"b": 2, "a": 1})
    assert compute_digest(np.arange(6).reshape(2, 3).T) == compute_digest(np.arange(6).reshape(2, 3).T.copy())
    assert compute_digest(Location("key", "here")) == compute_digest(Location("key", "there"))


def test_unsupported_type_is_rejected():
    with pytest.raises(TypeError):
        compute_digest({1, 2})


def test_rng_depends_on_seed_and_key():
    draws = [create_rng(*key).random() for key in [(0, "a"), (0, "a"), (1, "a"), (0, "b")]]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 3
