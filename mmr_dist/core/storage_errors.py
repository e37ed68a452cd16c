"""Translation of storage exceptions into transient and permanent errors."""

import errno
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mmr_dist.core.errors import InputError, MmrError

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DISK_ERRNOS = (*_FULL_DISK_ERRNOS, errno.EROFS, errno.EIO, errno.ESTALE)
_RESOURCE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_STORAGE_PACKAGES = {"s3fs", "fsspec", "zarr"}


class StorageError(MmrError):
    """A permanent disk or S3 error."""


class TransientStorageError(StorageError):
    """A disk or S3 error that may succeed on retry."""


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        # By name, so that a run on a local disk never imports the S3 client.
        class_names = {base_class.__name__ for base_class in type(error).__mro__}
        if not class_names & {"OSError", "BotoCoreError", "ClientError"}:
            raise
        # Prefect logs the cause, so one that contains a secret is dropped.
        text = "".join(traceback.format_exception(error))
        raise _translate_error(error, class_names) from (error if redact_secrets(text) == text else None)


def _translate_error(error: Exception, class_names: set[str]) -> MmrError:
    cause = redact_secrets(str(error) or type(error).__name__)
    error_number = getattr(error, "errno", None)
    if not _is_storage_error(error):
        return MmrError(f"A system call failed ({cause}). Set MMR_DEBUG=1 to see where.")
    if error_number in _FULL_DISK_ERRNOS:
        return StorageError(
            f"The disk is full ({cause}). Published versions are unharmed. "
            "Free some space, for instance with `mmr bundles prune`, then run the same command to resume."
        )
    if class_names & {"NoCredentialsError", "PartialCredentialsError"}:
        return StorageError("S3 needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, here and on every worker.")
    if isinstance(error, PermissionError) or error_number == errno.EROFS:
        return StorageError(f"Access was refused ({cause}). Check the permissions or, on S3, the keys.")
    if isinstance(error, _PATH_ERRORS):
        return InputError(f"A path cannot be used ({cause}). Check the paths that the command and MMR_HOME give.")
    return TransientStorageError(f"Storage failed ({cause}). Check the disk or the S3 server, then run this again.")


def _is_storage_error(error: Exception) -> bool:
    """Sockets, pipes and exhausted process limits also raise OSError."""
    if not isinstance(error, OSError):
        return True  # from the S3 client
    if error.errno in _RESOURCE_ERRNOS:
        return False
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    names_file = error.filename is not None or isinstance(error, _PATH_ERRORS)
    return names_file or error.errno in _DISK_ERRNOS or bool(packages & _STORAGE_PACKAGES)


def redact_secrets(text: str) -> str:
    for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
        text = text.replace(secret, "***")
    return re.sub(r"://[^/@\s]+@", "://***@", text)
