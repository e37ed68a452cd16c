"""CSV output that a spreadsheet opens as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA_START = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?")


def escape_cell(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_cell(text: str) -> str:
    """Invert `escape_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text, 1) else text


def encode_csv(rows: Iterable[Sequence[object]], separator: str = ",") -> bytes:
    """Encode `rows` as UTF-8 with a byte order mark, which Excel needs. None is an empty cell."""
    output = io.StringIO()
    # Quoting every cell keeps a formula from starting after another locale's separator.
    writer = csv.writer(output, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows(["" if cell is None else escape_cell(str(cell)) for cell in row] for row in rows)
    return output.getvalue().encode("utf-8-sig", errors="backslashreplace")
