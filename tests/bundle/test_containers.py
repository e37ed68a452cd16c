import io
import os
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmr_dist
from mmr_dist.bundle import containers
from mmr_dist.bundle.format import ARRAYS, encode_bundle
from mmr_dist.bundle.manifest import Provenance
from mmr_dist.core.errors import InputError
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)


def encode_bundle_files():
    return encode_bundle(Brightness(), "gate", 1, Provenance())


def create_zip(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def load_zip(directory, content):
    (directory / "gate.zip").write_bytes(content)
    return mmr_dist.load(directory / "gate.zip")


def test_zip_with_bundle_in_subdirectory_loads(tmp_path):
    files = {f"3/{name}": content for name, content in encode_bundle_files().items()}
    assert load_zip(tmp_path, create_zip({**files, "__MACOSX/3/._manifest.json": b"\0"})).reference == "gate:1"


@pytest.mark.parametrize("name", ["../evil", "a/../../evil", "/evil", "..\\evil", "C:\\evil"])
def test_zip_with_path_traversal_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match="escapes its directory"):
        load_zip(tmp_path, create_zip({**encode_bundle_files(), name: b""}))
    assert os.listdir(tmp_path) == ["gate.zip"]


@pytest.mark.parametrize("name", ["manifest.json", ARRAYS])
def test_zip_with_excessive_compression_ratio_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(containers, "RATIO_EXEMPT_BYTES", 10_000)
    with pytest.raises(InputError, match=r"expands to more|at most"):
        load_zip(tmp_path, create_zip({**encode_bundle_files(), name: bytes(1_000_000)}))


def test_unsupported_compression_method_is_rejected(tmp_path):
    with pytest.raises(InputError, match="other than deflate"):
        load_zip(tmp_path, create_zip(encode_bundle_files(), zipfile.ZIP_BZIP2))


def test_zip_with_two_bundles_is_rejected(tmp_path):
    files = {f"{version}/{name}": content for version in (1, 2) for name, content in encode_bundle_files().items()}
    with pytest.raises(InputError, match="more than one"):
        load_zip(tmp_path, create_zip(files))


def test_named_pipe_does_not_block_loading(tmp_path):
    (tmp_path / "manifest.json").write_bytes(encode_bundle_files()["manifest.json"])
    os.mkfifo(tmp_path / ARRAYS)
    with pytest.raises(InputError, match=f"has no {ARRAYS}"):
        mmr_dist.load(tmp_path)


def test_corrupt_zip_is_rejected_or_loads_unchanged(tmp_path):
    valid_content = create_zip(encode_bundle_files())

    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(st.dictionaries(st.integers(0, len(valid_content) - 1), st.integers(0, 255), max_size=3), st.integers(0, 30))
    def check(changes, truncation):
        corrupt = bytes(changes.get(index, byte) for index, byte in enumerate(valid_content))
        try:
            bundle = load_zip(tmp_path, corrupt[:-truncation] if truncation > 25 else corrupt)
        except InputError as error:
            assert "gate.zip" in str(error)
        else:
            assert (bundle.reference, bundle.model.levels.tolist()) == ("gate:1", [0, 255])

    check()
