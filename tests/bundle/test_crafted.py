"""A bundle with right checksums and wrong contents is rejected, or returns valid predictions. It never crashes."""

import copy
import json
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mmr_dist
from mmr_dist.bundle.format import ARRAYS, StoredBundle, add_manifest, decode_arrays, encode_arrays
from mmr_dist.core.errors import InputError
from mmr_dist.data.images import read_image
from tests.bundle.samples import KINDS, get_latest_sample

EXAMPLES = int(os.environ.get("CRAFTED_EXAMPLES", 40))
NUMBERS = [0, -1, 1, 2, 3, 7, 64, 255, 1000, 32767, 10**6, 2**31 - 1, -(2**31), 10**30, 0.5, -0.5, 1e-6, 1e-30]
VALUES = [*NUMBERS, None, True, "", "x", [], ["a", "a"], [0, 0], {}, float("nan"), float("inf")]


def list_paths(value, path=()):
    """The path of every value in nested parameters."""
    children = value.items() if isinstance(value, dict) else enumerate(value[:4]) if isinstance(value, list) else ()
    return [child_path for key, child in children for child_path in [(*path, key), *list_paths(child, (*path, key))]]


def change_parameter(draw, arrays, parameters):
    *outer, last = draw(st.sampled_from(list_paths(parameters)))
    for key in outer:
        parameters = parameters[key]
    parameters[last] = copy.deepcopy(draw(st.sampled_from(VALUES)))
    if draw(st.integers(0, 9)) == 9:
        del parameters[last]


def change_values(draw, arrays, parameters):
    name = draw(st.sampled_from(sorted(arrays)))
    flat = arrays[name].reshape(-1)
    if flat.size:
        index = draw(st.integers(0, flat.size - 1) | st.just(slice(None)))
        flat[index] = np.array(draw(st.sampled_from([*NUMBERS, float(flat.max()) + 1, np.nan])), float).astype(
            flat.dtype
        )


def change_shape(draw, arrays, parameters):
    name = draw(st.sampled_from(sorted(arrays)))
    array = np.atleast_1d(arrays.pop(name))
    variants = [None, array.T, array[None], array.astype(np.float16), np.flip(array)]
    if array.size:
        axis = draw(st.integers(0, array.ndim - 1))
        variants += [np.delete(array, 0, axis), np.repeat(array, 2, axis), array.take([], axis)]
    if (variant := variants[draw(st.integers(0, len(variants) - 1))]) is not None:
        arrays[name] = np.array(variant, order="C")


def change_length_everywhere(draw, arrays, parameters):
    """Arrays that must agree on a length still agree afterwards."""
    length = draw(st.sampled_from(sorted({length for array in arrays.values() for length in array.shape})))
    indices = np.arange(draw(st.sampled_from([0, 1, length // 2, length + 1]))) % max(length, 1)
    for name, array in arrays.items():
        if length and length in array.shape and array.size:
            arrays[name] = array.take(indices, array.shape.index(length))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_crafted_bundle_is_rejected_or_harmless(kind, tmp_path):
    original = StoredBundle.open(str(get_latest_sample(kind) / "bundle.zip"))
    content, image = original.read(ARRAYS), read_image(get_latest_sample(kind) / "0.jpg")
    changes = st.sampled_from([change_parameter, change_values, change_shape, change_length_everywhere])

    @settings(derandomize=True, max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=HealthCheck)
    @given(st.lists(changes, min_size=1, max_size=2), st.data())
    def check(chosen, data):
        arrays, parameters = decode_arrays(content), copy.deepcopy(original.manifest.parameters)
        for change in chosen:
            change(data.draw, arrays, parameters)
        manifest = original.manifest.model_copy(update={"parameters": parameters})
        for name, crafted in add_manifest(manifest, {ARRAYS: encode_arrays(arrays)}).items():
            (tmp_path / name).write_bytes(crafted)
        with suppress(InputError):
            for prediction in mmr_dist.load(tmp_path).predict(image, min_score=0):
                json.dumps(prediction.to_json(), allow_nan=False)
                assert all(0 <= entry.score <= 1 for entry in (prediction, *(prediction.ranking or ())))

    check()


@pytest.mark.slow
def test_kernels_stay_within_array_bounds(tmp_path):
    """The test above at length, with kernels that are compiled to check every index."""
    checking = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "CRAFTED_EXAMPLES": "600"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "rejected_or_harmless"]
    result = subprocess.run(command, env=os.environ | checking, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
