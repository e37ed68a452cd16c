"""Redaction of paths and credentials, because reports are shared."""

import re

# Directory names may contain spaces, so a path continues until a file extension.
_DIRECTORY = r"(?:(?!\.\w{2,5}[\s:,'\"])[^/\\\n])*[/\\]"
_ABSOLUTE_DIRECTORIES = re.compile(rf"(?<![^\s'\"(\[=])(?:file:/|s3:/|[A-Za-z]:|~)?[/\\](?=\S)(?:{_DIRECTORY})+")
_URL = re.compile(r"(?<=://)(?:\S*@)?([^\s?]*)(?:\?\S*)?")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def redact_text(text: str) -> str:
    """Reduce absolute paths to their file name, strip credentials and queries from URLs, and escape control bytes."""
    text = _ABSOLUTE_DIRECTORIES.sub("…/", _URL.sub(r"\1", text))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
