"""Options and output that the commands share. Nothing heavy is imported here, so that `--help` stays quick."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
lazy from rich.cells import cell_len, set_cell_size

from mmr_dist.core.errors import InputError

BundleArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE", help="NAME, NAME:3, NAME@production, NAME@latest, or a bundle's path.")
]
HomeOption = Annotated[
    str | None,
    typer.Option("--home", metavar="DIR", help="Directory or s3:// URI of bundles and stores. Default: MMR_HOME."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
InputPathsArgument = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Images, directories to search recursively, or one LOG.csv.")
]
InferenceWorkersOption = Annotated[
    int | None, typer.Option("--workers", min=1, metavar="N", help="Default: one for each core.")
]
FuseOption = Annotated[
    str | None, typer.Option("--fuse", metavar="COLUMN", help="Give one result for all rows that share this value.")
]
CsvOption = Annotated[
    str | None, typer.Option("--csv", metavar="OUT.csv", help="Write the input's columns with the results added.")
]
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="Name a CSV column, such as label=Model. May be repeated."),
]

_MAX_LISTING_LINES = 5
_PROGRESS_SECONDS = 5.0
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """File names and labels may hold escape codes, which a terminal would obey, and line breaks, which forge lines."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_output(text: str) -> None:
    """Print a result on stdout."""
    print(escape_control_characters(text), flush=True)


def print_diagnostic(text: str) -> None:
    """Print progress or an error on stderr, in one write so that the lines of concurrent stages do not interleave."""
    print(escape_control_characters(text) + "\n", end="", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_output("  ".join(map(set_cell_size, row, widths, strict=False)).rstrip())


def print_listings(listings: Mapping[str, Sequence[str]]) -> None:
    for title, lines in listings.items():
        print_output(f"{title} ({len(lines):,}):")
        for line in lines[:_MAX_LISTING_LINES]:
            print_output(f"  {line}")
        if len(lines) > _MAX_LISTING_LINES:
            print_output(f"  and {len(lines) - _MAX_LISTING_LINES:,} more, which --json lists")


def report_progress[Item](items: Iterable[Item], total: int, is_enabled: bool) -> Iterator[Item]:
    """Yield `items`, printing the count and the remaining time every few seconds if `is_enabled`."""
    started = last_report_time = time.monotonic()
    for done_count, item in enumerate(items, start=1):
        yield item
        if is_enabled and (now := time.monotonic()) > last_report_time + _PROGRESS_SECONDS:
            print_diagnostic(
                f"{done_count:,} of {total:,}, {(now - started) / done_count * (total - done_count):.0f} s left"
            )
            last_report_time = now


def parse_key_value_pairs(texts: Sequence[str] | None, option: str) -> dict[str, str]:
    """Parse the values of a repeated KEY=VALUE option."""
    values = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{option} takes KEY=VALUE with no spaces around the sign, not '{text}'.")
        values[key.strip()] = value.strip()
    return values
