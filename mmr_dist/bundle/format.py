"""A bundle is manifest.json, arrays.safetensors and optional side files. It is read as untrusted input."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from mmr_dist import __version__
from mmr_dist.bundle.containers import MANIFEST, read_file
from mmr_dist.bundle.loaded import Bundle
from mmr_dist.bundle.manifest import FORMAT_VERSION, Checksum, Manifest, Provenance, format_validation_error
from mmr_dist.core.errors import InputError, MmrError
from mmr_dist.core.kinds import KINDS, get_model_class
from mmr_dist.core.model import Arrays, Model
from mmr_dist.core.versions import get_library_versions

ARRAYS = "arrays.safetensors"
REPORT = "report.html"  # holds users' photos: exported only on request
TRAINING = "training.safetensors"  # identifies the training images: never exported

MAX_MANIFEST_BYTES = 16 * 2**20
MAX_FILE_BYTES = 2 * 2**30

SideFiles = Callable[[Manifest], Mapping[str, bytes]]


def encode_arrays(arrays: Arrays) -> bytes:
    # safetensors writes an array's raw buffer and ignores its strides.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def decode_arrays(content: bytes) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"its arrays are not readable as safetensors ({error})") from None


def encode_bundle(
    model: Model, name: str, version: int, provenance: Provenance, side_files: SideFiles | None = None
) -> dict[str, bytes]:
    """A bundle's files by name, with the manifest last. `side_files` is given the manifest, still without checksums."""
    arrays, parameters = model.to_state()
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        kind=model.kind,
        name=name,
        version=version,
        created=datetime.now(UTC).replace(microsecond=0),
        labels=model.labels,
        parameters=parameters,
        libraries={"mmr-dist": __version__, "python": platform.python_version(), **get_library_versions()},
        **{field: getattr(provenance, field) for field in Provenance.model_fields},
    )
    files = add_manifest(manifest, {**(side_files(manifest) if side_files else {}), ARRAYS: encode_arrays(arrays)})
    with _prefix_errors(f"The new bundle {manifest.reference} would not open", MmrError):
        if len(files[MANIFEST]) > MAX_MANIFEST_BYTES or max(map(len, files.values())) > MAX_FILE_BYTES:
            raise InputError("it is larger than the format allows")
        _build_model(Manifest.from_bytes(files[MANIFEST]), files[ARRAYS])
    return files


def add_manifest(manifest: Manifest, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return `files` followed by a manifest with the checksums of exactly those files."""
    checksums = {name: Checksum.from_bytes(content) for name, content in files.items()}
    return {**files, MANIFEST: manifest.model_copy(update={"files": checksums}).to_bytes()}


@dataclass(frozen=True)
class StoredBundle:
    """A bundle of which only the manifest has been read."""

    uri: str  # of its directory or zip
    manifest: Manifest

    @classmethod
    def open(cls, uri: str) -> Self:
        with _prefix_errors(f"Cannot use the bundle {uri}"):
            return cls(uri, Manifest.from_bytes(read_file(uri, MANIFEST, MAX_MANIFEST_BYTES)))

    @property
    def reference(self) -> str:
        return self.manifest.reference

    def read(self, name: str) -> bytes:
        """One of `manifest.files`, checked against its checksum."""
        with _prefix_errors(f"Cannot use the bundle {self.uri}"):
            expected = self.manifest.files.get(name)
            if expected is None:
                raise InputError(f"its manifest lists no {name}")
            content = read_file(self.uri, name, min(expected.size, MAX_FILE_BYTES))
            if Checksum.from_bytes(content) != expected:
                raise InputError(f"{name} does not match its checksum, so it is corrupt. Fetch the bundle again")
            return content

    def load(self) -> Bundle:
        arrays = self.read(ARRAYS)
        with _prefix_errors(f"Cannot use the bundle {self.uri}"):
            return Bundle(self.manifest, _build_model(self.manifest, arrays), self.uri)


def _build_model(manifest: Manifest, arrays: bytes) -> Model:
    if manifest.kind not in KINDS:
        raise InputError(f"this release has no kind {manifest.kind[:50]!r}. Upgrade mmr-dist")
    model = get_model_class(manifest.kind).from_state(decode_arrays(arrays), manifest.parameters)
    if tuple(model.labels) != manifest.labels:
        raise InputError("its manifest's labels are not its model's")
    return model


@contextmanager
def _prefix_errors(prefix: str, error_class: type[MmrError] = InputError) -> Iterator[None]:
    """Re-raise validation errors as `error_class`, with `prefix` before their message."""
    try:
        yield
    except ValidationError as error:
        raise error_class(f"{prefix}: {format_validation_error(error)}.") from None
    except InputError as error:
        raise error_class(f"{prefix}: {str(error).rstrip('.')}.") from None
