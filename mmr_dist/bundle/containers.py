"""Size-limited reads from a bundle's directory or zip. A zip is never extracted to disk."""

import os
import zipfile
import zlib
from pathlib import PurePosixPath, PureWindowsPath
from typing import BinaryIO

from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import get_s3_filesystem, is_s3

MANIFEST = "manifest.json"
MAX_ZIP_ENTRIES = 1000
MAX_COMPRESSION_RATIO = 100  # times the compressed size
RATIO_EXEMPT_BYTES = 32 * 2**20  # smaller files may have any compression ratio

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError, ValueError)


def is_zip(uri: str) -> bool:
    return uri.lower().endswith(".zip") if is_s3(uri) else os.path.isfile(uri)


def read_file(uri: str, name: str, max_bytes: int) -> bytes:
    """Read the file `name` of the bundle at `uri`. Raise InputError if it exceeds `max_bytes`."""
    try:
        if is_zip(uri):
            with _open_file(uri) as file:
                return _read_member(file, name, max_bytes)
        with _open_file(f"{uri}/{name}") as file:
            _check_size(name, file.seek(0, os.SEEK_END), max_bytes)
            file.seek(0)
            return file.read()
    except FileNotFoundError:
        raise InputError(f"it has no {name}") from None


def _open_file(uri: str) -> BinaryIO:
    if is_s3(uri):
        return get_s3_filesystem().open(uri, "rb")
    if not os.path.isfile(uri):  # a pipe or a device might never end
        raise FileNotFoundError(uri)
    return open(uri, "rb")


def _read_member(file: BinaryIO, name: str, max_bytes: int) -> bytes:
    zip_size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            member = _find_member(archive, name)
            _check_size(name, member.file_size, max_bytes)
            # zipfile decompresses incrementally only for these two methods.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{name} is compressed with a method other than deflate")
            if member.file_size > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * min(member.compress_size, zip_size)):
                raise InputError(f"{name} expands to more than {MAX_COMPRESSION_RATIO} times its size in the zip")
            if not 0 <= member.header_offset < zip_size:
                raise zipfile.BadZipFile("an entry lies outside the file")
            with archive.open(member) as content:
                return content.read(member.file_size)
    except InputError:
        raise
    except _ZIP_ERRORS as error:
        raise InputError(f"it is not a valid zip file ({error})") from None


def _find_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """The bundle may be in a subdirectory of the zip, as when a file manager created it."""
    members = archive.infolist()
    if len(members) > MAX_ZIP_ENTRIES:
        raise InputError(f"the zip has {len(members):,} entries, and the limit is {MAX_ZIP_ENTRIES:,}")
    for member in members:
        path = PureWindowsPath(member.filename)  # handles both separators, and drive letters
        if path.anchor or ".." in path.parts:
            raise InputError(f"the zip's entry {member.filename!r} escapes its directory")
    manifests = [entry for member in members if (entry := PurePosixPath(member.filename)).name == MANIFEST]
    if len(manifests) > 1:
        raise InputError(f"the zip holds more than one {MANIFEST}")
    for member in members:
        if manifests and PurePosixPath(member.filename) == manifests[0].with_name(name):
            return member
    raise FileNotFoundError(name)


def _check_size(name: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"{name} has {size:,} bytes, where at most {max_bytes:,} were expected")
