"""Errors that the user can act on. A message names the input, the violated rule and the next step."""


class MmrError(Exception):
    """A failure that is shown as one message, with no traceback."""

    exit_code = 1


class InputError(MmrError, ValueError):
    """Invalid data, settings or usage. It is permanent, so it is never retried."""

    exit_code = 2


class DataChangedError(MmrError):
    """A file that a run had listed was changed or deleted while the run still needed it."""
