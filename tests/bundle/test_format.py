import json

import numpy as np
import pytest

import mmr_dist
from mmr_dist.bundle.format import ARRAYS, decode_arrays, encode_arrays, encode_bundle
from mmr_dist.bundle.manifest import Checksum, Provenance
from mmr_dist.core.errors import InputError
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)


@pytest.fixture
def directory(tmp_path):
    for name, content in encode_bundle(Brightness(), "gate", 1, Provenance()).items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def edit_manifest(directory, **changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_arrays_of_any_layout_round_trip_as_c_contiguous():
    grid = np.arange(12, dtype=np.int16).reshape(3, 4)
    arrays = {"turned": grid.T, "strided": grid[:, ::2], "scalar": np.array(2.5), "empty": np.zeros((0, 3), bool)}

    decoded = decode_arrays(encode_arrays(arrays))

    for name, array in arrays.items():
        np.testing.assert_array_equal(decoded[name], array, strict=True)
        assert decoded[name].flags.carray


def test_flipped_bit_is_rejected(directory):
    content = bytearray((directory / ARRAYS).read_bytes())
    content[-1] ^= 1
    (directory / ARRAYS).write_bytes(content)
    with pytest.raises(InputError, match="does not match its checksum"):
        mmr_dist.load(directory)


def test_newer_format_version_is_rejected(directory):
    (directory / "manifest.json").write_text('{"format_version": 3, "kind": ["new"]}')
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        mmr_dist.load(directory)


def test_unknown_manifest_fields_are_ignored(directory):
    edit_manifest(directory, licence="any")
    assert mmr_dist.load(directory).labels == ("dark", "light")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "os:system"}, "no kind"),
        ({"labels": ["light", "dark"]}, "labels are not"),
        ({"name": "a\r\nb"}, "name: String should match"),
        ({"parameters": {}}, "labels: Field required"),
        ({"files": {}}, "lists no arrays"),
        ({"files": {"../secret": {"size": 1, "sha256": ""}}}, "not valid"),
    ],
)
def test_invalid_manifest_field_is_rejected(directory, changes, message):
    edit_manifest(directory, **changes)
    with pytest.raises(InputError, match=message):
        mmr_dist.load(directory)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\xfe", b"[" * 100_000], ids=["empty", "list", "binary", "deep"])
def test_malformed_manifest_is_rejected(directory, content):
    (directory / "manifest.json").write_bytes(content)
    with pytest.raises(InputError, match="manifest is not valid"):
        mmr_dist.load(directory)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x80\x04 a pickle", "not readable as safetensors"),
        (encode_arrays({}), "'levels' is missing"),
        (encode_arrays({"levels": np.zeros(3, np.float32)}), r"is float32 \(3,\), not float32 \(2\)"),
        (encode_arrays({"levels": np.float32([0, 256])}), "outside 0 to 255"),
    ],
    ids=["pickle", "missing", "misshapen", "out of range"],
)
def test_invalid_arrays_with_valid_checksum_are_rejected(directory, content, message):
    (directory / ARRAYS).write_bytes(content)
    edit_manifest(directory, files={ARRAYS: Checksum.from_bytes(content).model_dump()})
    with pytest.raises(InputError, match=message):
        mmr_dist.load(directory)
