"""The output path of `mmr evaluate`. A report may overwrite an earlier report, but no other file."""

import os
import tempfile
from pathlib import Path
from typing import Any

from mmr_dist.bundle.containers import MANIFEST
from mmr_dist.bundle.format import ARRAYS
from mmr_dist.bundle.manifest import Manifest
from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.storage import Directory, get_home_directory
from mmr_dist.data import files

GENERATOR = "mmr-dist report"  # the generator meta tag of every report

_HEADER_BYTES = 256


def resolve_report_uri(path: str | None, home: str | None, manifest: Manifest, data: str, arguments: Any) -> str:
    """`path` is --report. The default file name is a hash of `arguments`, so a repeated command reuses it."""
    file_name = f"{manifest.name}-{manifest.version}-{compute_digest(arguments)[:8]}.html"
    if path is not None:
        return validate_report_path(path, file_name)
    directory = get_home_directory(home)
    # Avoid creating the default ./mmr-home inside a bundle or the dataset.
    if (
        directory.is_local
        and not directory.exists()
        and (_find_enclosing_bundle(directory.url) or _is_inside_data(directory.url, data))
    ):
        return os.path.join(tempfile.mkdtemp(prefix="mmr-report-"), file_name)
    return directory.get_uri(f"reports/{manifest.name}/{file_name}")


def save_report(uri: str, page: bytes) -> None:
    directory, _, name = uri.rpartition("/")
    Directory.from_location(directory or "/").write(name, page)


def validate_report_path(path: str, file_name: str) -> str:
    uri = files.resolve_uri(path)
    if path.endswith("/") or os.path.isdir(uri):
        uri = files.resolve_uri(file_name, uri)
    if bundle := _find_enclosing_bundle(uri):
        raise InputError(f"{path} is inside the bundle {bundle}, which is immutable. Choose another --report.")
    if Directory.from_location(uri).exists() and not _is_replaceable(uri):
        raise InputError(f"{path} exists and is not a report, so it is not overwritten. Choose another --report.")
    return uri


def _is_inside_data(uri: str, data: str) -> bool:
    directory = data if os.path.isdir(data) else os.path.dirname(data)
    return Path(uri).resolve().is_relative_to(Path(directory).resolve())


def _find_enclosing_bundle(uri: str) -> str | None:
    directories = [uri.rpartition("/")[0]] if files.is_remote(uri) else list(map(str, Path(uri).resolve().parents))
    return next(
        (
            directory
            for directory in directories
            if all(files.stat_file(f"{directory}/{name}") for name in (MANIFEST, ARRAYS))
        ),
        None,
    )


def _is_replaceable(uri: str) -> bool:
    file = files.stat_file(uri)
    if file is None:
        return False
    return not file.size or GENERATOR.encode() in files.read_prefix(uri, _HEADER_BYTES)
