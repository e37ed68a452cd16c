"""File listing and reading, locally and on S3. URIs are literal: no globbing or percent-decoding."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from stat import S_ISREG
from typing import Any

from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import DEFAULT_HOME, S3, get_s3_filesystem, is_s3
from mmr_dist.core.storage_errors import TransientStorageError, translate_storage_errors

Location = str | os.PathLike[str]

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
MAX_ANNOTATION_BYTES = 1 << 30

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+(::[a-z0-9]+)*://", re.IGNORECASE)
# Operating system and file server metadata, and the default MMR_HOME directory.
_IGNORED_NAMES = frozenset(
    {
        "__macosx",
        "thumbs.db",
        "desktop.ini",
        "@eadir",
        "$recycle.bin",
        "system volume information",
        "lost+found",
        DEFAULT_HOME,
    }
)
_S3_CONCURRENCY = 16
_S3_RETRY_DELAYS = (0.2, 1.0, 4.0)  # seconds


@dataclass(frozen=True, slots=True)
class FileInfo:
    uri: str
    size: int
    version: str  # changes whenever the content may have changed


def is_remote(uri: str) -> bool:
    return uri.startswith(S3)


def resolve_uri(location: Location, base: str | None = None) -> str:
    """Return an absolute path or s3:// URI. A relative `location` starts from `base` or the working directory."""
    text = os.fspath(location)
    if not text or "\0" in text:
        raise InputError(f"{text!r} is not a path. Give a file, a directory or an s3:// URI.")
    if is_s3(text):
        return S3 + posixpath.normpath("/" + text.removeprefix(S3)).lstrip("/")
    if _SCHEME.match(text):
        raise InputError(f"{text.partition('://')[0]}:// URIs are not supported. Give a path or an s3:// URI.")
    if base is None:
        return os.path.abspath(os.path.expanduser(text))
    return resolve_uri(posixpath.join(base, text))


def get_suffix(uri: str) -> str:
    return posixpath.splitext(uri)[1].lower()


def is_image(uri: str) -> bool:
    return get_suffix(uri) in IMAGE_SUFFIXES


def stat_file(uri: str) -> FileInfo | None:
    """Return the metadata of the file at `uri`, or None if it is a directory or does not exist."""
    if is_remote(uri):
        try:
            details = get_s3_filesystem().info(uri)
        except FileNotFoundError:
            return None
        return _parse_s3_details(details) if details["type"] == "file" else None
    try:
        status = os.stat(uri)
    except OSError, ValueError:
        return None
    version = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
    return FileInfo(uri, status.st_size, version) if S_ISREG(status.st_mode) else None


def list_files(directory: str) -> list[FileInfo]:
    """List `directory` recursively, sorted, without hidden and system files. On S3 this is a single listing."""
    if is_remote(directory):
        listed = (_parse_s3_details(details) for details in get_s3_filesystem().find(directory, detail=True).values())
        files = [
            file
            for file in listed
            if file.uri.startswith(directory + "/")
            and not any(map(_is_ignored, file.uri[len(directory) + 1 :].split("/")))
        ]
    else:
        files = list(_walk_directory(directory, frozenset())) if os.path.isdir(directory) else []
    return sorted(files, key=lambda file: file.uri)


def find_images(path: Location) -> list[str]:
    """Return `path` if it is a file, else the sorted images below it, each prefixed with `path` as given."""
    prefix, uri = os.fspath(path), resolve_uri(path)
    if stat_file(uri):
        return [prefix]
    images = [
        posixpath.join(prefix, get_relative_path(file.uri, uri)) for file in list_files(uri) if is_image(file.uri)
    ]
    if not images:
        raise create_no_images_error(path)
    return images


def create_no_images_error(location: Location) -> InputError:
    uri = resolve_uri(location)
    if is_remote(uri) or os.path.isdir(uri):
        return InputError(f"There are no images in {os.fspath(location)}. Check the path.")
    return InputError(f"There is no file or directory {os.fspath(location)}. Check the path.")


def get_relative_path(uri: str, directory: str) -> str:
    """Return `uri` relative to `directory`, or unchanged if it is outside."""
    return uri.removeprefix(directory.rstrip("/") + "/")


def path_exists(uri: str) -> bool:
    return bool(get_s3_filesystem().exists(uri)) if is_remote(uri) else os.path.exists(uri)


def read_bytes(location: Location, limit: int | None = None) -> bytes:
    """Raise InputError for a missing file or one above `limit` bytes, and OSError for a storage error."""
    uri = resolve_uri(location)
    if limit is not None and (file := stat_file(uri)):
        _require_size_limit(file, limit)
    return read_prefix(uri, None)


def read_prefix(uri: str, size: int | None) -> bytes:
    """Read the first `size` bytes, or the whole file if `size` is None. Transient S3 errors are retried."""
    if is_remote(uri):
        for delay in _S3_RETRY_DELAYS:
            with suppress(TransientStorageError), translate_storage_errors():
                return _read_s3_object(uri, size)
            time.sleep(delay)
        return _read_s3_object(uri, size)
    try:
        if not S_ISREG(os.stat(uri).st_mode):
            raise InputError(f"{uri} is not a file. Check the path.")
        with open(uri, "rb") as stream:
            return stream.read(size)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{uri} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def _read_s3_object(uri: str, size: int | None) -> bytes:
    try:
        return get_s3_filesystem().cat_file(uri, end=size)
    except FileNotFoundError:
        raise InputError(f"There is no file {uri}. Check the path.") from None


def read_annotation(file: FileInfo) -> bytes:
    _require_size_limit(file, MAX_ANNOTATION_BYTES)
    return read_bytes(file.uri)


def read_text(file: FileInfo) -> str:
    try:
        return read_annotation(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{file.uri} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None


def map_files[Result](read: Callable[[FileInfo], Result], files: Sequence[FileInfo]) -> list[Result]:
    """Apply `read` to every file, preserving order. S3 requests run concurrently."""
    if not any(is_remote(file.uri) for file in files):
        return [read(file) for file in files]
    with ThreadPoolExecutor(_S3_CONCURRENCY) as pool:
        return list(pool.map(read, files, buffersize=4 * _S3_CONCURRENCY))


def _require_size_limit(file: FileInfo, limit: int) -> None:
    if file.size > limit:
        raise InputError(f"{file.uri} has {file.size:,} bytes, and the limit is {limit:,}. Use a smaller file.")


def _is_ignored(name: str) -> bool:
    return not name or name.startswith((".", "~$")) or name.lower() in _IGNORED_NAMES


def _walk_directory(directory: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # a symlink cycle
        return
    try:
        entries = [entry for entry in os.scandir(directory) if not _is_ignored(entry.name)]
    except PermissionError:
        raise InputError(f"The directory {directory} cannot be listed. Check its permissions.") from None
    for entry in entries:
        if os.path.isdir(entry):
            yield from _walk_directory(entry.path, ancestors | {real_path})
        else:  # a broken symlink stays in the list, to be reported as unreadable
            yield stat_file(entry.path) or FileInfo(entry.path, 0, "unreadable")


def _parse_s3_details(details: dict[str, Any]) -> FileInfo:
    version = details.get("ETag") or details.get("LastModified")
    return FileInfo(S3 + details["name"], details["size"], f"{details['size']}-{version}".replace('"', ""))
