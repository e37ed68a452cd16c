"""The user's table that maps registration strings to labels."""

import os

from mmr_dist.core.errors import InputError
from mmr_dist.data.table import MissingColumnsError, read_table

MAX_ROWS = 50_000

_COLUMN_ALIASES = {
    "registration": ("registration", "registration_string", "registered_as", "registered", "alias", "name", "expect"),
    "label": ("label", "labels", "class", "model", "models"),
}


def read_registrations(path: str | os.PathLike[str]) -> tuple[tuple[str, str], ...]:
    """Return the unique (registration, label) pairs, sorted so that row order does not affect the digest."""
    try:
        table = read_table(path, _COLUMN_ALIASES, list(_COLUMN_ALIASES))
    except MissingColumnsError:
        raise InputError("the table needs a first row that names the columns `registration` and `label`") from None
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"the table has {len(table.rows):,} rows, and the limit is {MAX_ROWS:,}")
    for row in table.rows:
        if not all(row.cells.values()):
            raise InputError(f"line {row.line} needs both a registration and a label. Complete it or remove it")
    return tuple(sorted({(row.cells["registration"], row.cells["label"]) for row in table.rows}))
