import errno
import os

import pytest
from botocore.exceptions import EndpointConnectionError

from mmr_dist.core.errors import MmrError
from mmr_dist.core.storage_errors import StorageError, TransientStorageError, translate_storage_errors


def translate_error(error):
    with pytest.raises(StorageError) as raised, translate_storage_errors():
        raise error
    return raised.value


@pytest.mark.parametrize(
    ("error", "is_transient", "expected"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), False, "The disk is full"),
        (PermissionError(errno.EACCES, "denied", "a.jpg"), False, "Access was refused"),
        (OSError(errno.ESTALE, "Stale file handle"), True, "Stale file handle"),
        (EndpointConnectionError(endpoint_url="http://127.0.0.1:1"), True, "Could not connect"),
    ],
)
def test_errors_are_classified_as_transient_or_permanent(error, is_transient, expected):
    assert isinstance(translate_error(error), TransientStorageError) == is_transient
    assert expected in str(translate_error(error))


def test_secrets_are_redacted():
    message = str(
        translate_error(
            OSError(errno.EIO, f"http://me:hunter2@127.0.0.1 refused {os.environ['AWS_SECRET_ACCESS_KEY']}")
        )
    )
    assert "hunter2" not in message
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in message


def test_cause_is_kept_unless_it_contains_a_secret():
    error = OSError(errno.EIO, "Input/output error")
    assert translate_error(error).__cause__ is error
    assert translate_error(OSError(errno.EIO, os.environ["AWS_SECRET_ACCESS_KEY"])).__cause__ is None


@pytest.mark.parametrize("error", [OSError(errno.EADDRINUSE, "In use"), OSError(errno.EMFILE, "Too many", "a.jpg")])
def test_other_os_errors_are_not_blamed_on_storage(error):
    with pytest.raises(MmrError, match="A system call failed") as raised, translate_storage_errors():
        raise error
    assert not isinstance(raised.value, StorageError)
    assert raised.value.__cause__ is error
