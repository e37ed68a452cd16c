"""Output files that the user names on the command line."""

import os
from collections.abc import Callable, Iterable

from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory, is_s3


def check_output_path(
    path: str, option: str, input_paths: Iterable[str] = (), is_replaceable: Callable[[bytes], bool] | None = None
) -> None:
    """Raise InputError, before any work is done, if writing to `path` could lose data.

    An existing file must be empty, or `is_replaceable` must accept its content. An input is never replaced.
    """
    if is_s3(path):
        is_input = path in input_paths
    else:
        path = os.path.expanduser(path)
        if not path or path.endswith("/") or os.path.isdir(path):
            raise InputError(f"{option} takes the path of a file, not the directory '{path}'.")
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{option} takes the path of a regular file, not the device or pipe '{path}'.")
        inputs = map(os.path.expanduser, input_paths)
        is_input = os.path.exists(path) and any(
            os.path.exists(other) and os.path.samefile(path, other) for other in inputs
        )
    if is_input:
        raise InputError(f"{option} {path} would overwrite an input of this command. Give another path.")
    directory, name = _split_path(path)
    content = directory.read(name) if directory.exists(name) else b""
    if content and not (is_replaceable and is_replaceable(content)):
        raise InputError(f"{path} exists and may hold your data or edits. Delete it, or give {option} another path.")


def write_output(path: str, content: bytes) -> None:
    """Write the file atomically, on disk or on S3."""
    directory, name = _split_path(path)
    directory.write(name, content)


def _split_path(path: str) -> tuple[Directory, str]:
    parent, name = os.path.split(path)
    return Directory.from_location(parent or "."), name
