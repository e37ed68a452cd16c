"""The shared CSV reader. It detects the header row and the separator, and maps columns to roles."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from mmr_dist.core.errors import InputError
from mmr_dist.core.settings import suggest_choice
from mmr_dist.data import files
from mmr_dist.data.labels import get_label_key

ColumnRoles = Mapping[str, Sequence[str]]  # the accepted column names of each role, in order of priority

IMAGE_COLUMN_NAMES = (
    *("image", "image_path", "image_file", "image_filename", "img_path", "filepath", "path", "filename", "file"),
    *("image_name", "img_name", "fname", "img", "photo", "picture", "image_id", "frame"),
)

_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 50
_BLANK_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n", "__undefined__"})
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d+)(e[+-]?\d{1,3})?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d?(?P<mark>[\s']|,(?=\d{3}\.)|\.(?=\d{3},))\d{3}([.,]\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}")


class MissingColumnsError(InputError):
    """The table lacks a required column."""


class AmbiguousNumberError(InputError):
    """A separator may be a decimal or a thousands separator, which affects the whole file."""


@dataclass(frozen=True, slots=True)
class TableRow:
    line: int
    cells: Mapping[str, str]  # by role, trimmed; only the roles that the table has
    others: Mapping[str, str]  # by column name: the cells that have no role
    values: tuple[str, ...]  # every cell, aligned with the header
    error: str | None = None  # set if the cells do not fit the header


@dataclass(frozen=True)
class CsvTable:
    uri: str
    separator: str
    header: tuple[str, ...]
    columns: Mapping[str, str]  # the name of each role's column
    rows: Sequence[TableRow]

    def format_location(self, row: TableRow) -> str:
        return f"{self.uri}, line {row.line}"

    def parse_number(self, row: TableRow, role: str) -> float:
        """Parse the cell of `role`, which may have a decimal point or a decimal comma."""
        text = row.cells[role].replace("\N{MINUS SIGN}", "-")
        if text.isdecimal():
            return float(text)
        if thousands := _THOUSANDS.fullmatch(text):
            return float(text.replace(thousands["mark"], "", 1).replace(",", "."))
        if not _NUMBER.fullmatch(text):
            raise InputError(f"{self.columns[role]} is {text[:40]!r}, which is not a number.")
        if _AMBIGUOUS_NUMBER.fullmatch(text) and text[-4] not in self._decimal_marks:
            raise AmbiguousNumberError(
                f"{self.format_location(row)}: {self.columns[role]} is {text!r}, which may be a decimal or thousands. "
                "Save the numbers without thousands separators, and with other than three decimals."
            )
        return float(text.replace(",", "."))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal separators that the file's unambiguous numbers use."""
        cells = (cell for row in self.rows for cell in row.cells.values())
        plain = "".join(cell for cell in cells if _NUMBER.fullmatch(cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell))
        return (set(plain) & {".", ","}) or (set() if self.separator == ";" else {"."})


def read_table(
    location: files.Location | files.FileInfo,
    roles: ColumnRoles,
    required: Sequence[str],
    columns: Mapping[str, str] | None = None,
    keep_invalid_rows: bool = False,
) -> CsvTable:
    """Read the rows below the first line that names the `required` roles.

    `columns` gives the user's own column name for a role. Case, spaces and punctuation in names do not matter.
    A row with too many cells raises InputError or, with `keep_invalid_rows`, has an `error`.
    """
    file = location if isinstance(location, files.FileInfo) else files.stat_file(files.resolve_uri(location))
    if file is None:
        raise InputError(f"There is no file {location}. Check the path.")
    columns = columns or {}
    require_known_roles(columns, roles)
    text = files.read_text(file)
    separator, header_line, header = _find_header(file.uri, text, roles, [*required, *columns], columns)
    indices = _assign_roles(header, roles, columns)
    keys = [get_column_key(name) for name in header]
    for index in indices.values():
        if keys.count(keys[index]) > 1:
            raise InputError(f"{file.uri} has two columns named '{header[index]}'. Rename or remove one.")
    others = {name: index for index, name in enumerate(header) if name and index not in indices.values()}
    rows = []
    for line, cells in _read_records(file.uri, text, separator, header_line):
        error = None
        if any(cells[len(header) :]):
            error = (
                f"the row has {len(cells)} cells, and the header {len(header)}. Quote values containing {separator!r}."
            )
            if not keep_invalid_rows:
                raise InputError(f"{file.uri}, line {line}: {error}")
        cells = cells[: len(header)] + [""] * (len(header) - len(cells))
        if cells != header:  # concatenated files repeat their header
            by_role = {role: cells[index] for role, index in indices.items()}
            by_name = {name: cells[index] for name, index in others.items()}
            rows.append(TableRow(line, by_role, by_name, tuple(cells), error))
    return CsvTable(file.uri, separator, tuple(header), {role: header[index] for role, index in indices.items()}, rows)


def require_known_roles(columns: Mapping[str, str], roles: ColumnRoles) -> None:
    for role in columns:
        if role not in roles:
            raise InputError(f"No column can have the role '{role}'. {suggest_choice(role, list(roles))}")


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANK_VALUES


@lru_cache(maxsize=4096)
def get_column_key(name: str) -> str:
    """Normalize a column name by removing case, punctuation and a pixel unit."""
    return re.sub(r"[(\[](px|pixels?)[)\]]|[\W_]", "", get_label_key(name))


def _assign_roles(header: Sequence[str], roles: ColumnRoles, columns: Mapping[str, str]) -> dict[str, int]:
    keys = {get_column_key(name): index for index, name in reversed(list(enumerate(header)))}
    indices = {role: keys[get_column_key(name)] for role, name in columns.items() if get_column_key(name) in keys}
    for role, names in roles.items():
        candidates = (keys[key] for key in map(get_column_key, names) if key in keys)
        index = next((index for index in candidates if index not in indices.values()), None)
        if role not in columns and index is not None:
            indices[role] = index
    return indices


def _find_header(
    uri: str, text: str, roles: ColumnRoles, required: Sequence[str], columns: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    """Return the separator, line number and column names of the first line that matches the most roles."""
    best: tuple[tuple[bool, int, int], str, int, list[str]] = ((False, 0, 0), ",", 0, [])
    for line, content in enumerate(islice(io.StringIO(text, newline=None), _MAX_HEADER_LINE), start=1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([content[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            header = [_trim_cell(cell) for cell in cells]
            indices = _assign_roles(header, roles, columns)
            complete = all(role in indices for role in required)
            score = (complete, len(indices), 0 if complete else sum(map(bool, header)))
            if score > best[0]:
                best = (score, separator, line, header)
    _, separator, line, header = best
    for role in required:
        if role not in _assign_roles(header, roles, columns):
            expected = columns.get(role, roles[role][0])
            actual = f"Line {line} has: {', '.join(filter(None, header))[:200]}" if header else "It is empty"
            raise MissingColumnsError(
                f"{uri} has no column '{expected}'. {actual}. Add a header row that names it, "
                f"or select the column with --column {role}=NAME."
            )
    return separator, line, header


def _read_records(uri: str, text: str, separator: str, after: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and trimmed cells of each non-blank row."""
    lines = islice(io.StringIO(text.rstrip("\x1a"), newline=None), after, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = after + 1
    try:
        for record in reader:
            cells = [_trim_cell(cell) for cell in record]
            if any(cells):
                yield line, cells
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{uri}, line {line} is not valid CSV ({error}). Check its quotes.") from None


def _trim_cell(cell: str) -> str:
    return cell.strip("\ufeff\u200b\0").strip()
