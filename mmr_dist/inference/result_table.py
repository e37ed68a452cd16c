"""The file of `--csv`: the input's own columns, followed by the results."""

import re
from collections.abc import Iterable, Sequence

from mmr_dist.core.outputs import check_output_path, write_output
from mmr_dist.core.spreadsheet import encode_csv
from mmr_dist.data.log import LogRow


class ResultTable:
    """Collects the results by row, and writes them in the input's order. Only an earlier result is overwritten."""

    def __init__(self, path: str, input_paths: Iterable[str], header: Sequence[str], columns: Sequence[str]) -> None:
        check_output_path(path, "--csv", input_paths, lambda content: _has_columns(content, columns))
        self._path = path
        self._header = list(header)
        for name in columns:
            while name in self._header:
                name = f"mmr_{name}"
            self._header.append(name)
        self._rows: list[tuple[int, tuple[object, ...]]] = []

    def add_result(self, rows: Iterable[LogRow], cells: Sequence[object]) -> None:
        self._rows += ((row.line, (*row.cells, *cells)) for row in rows)

    def write(self) -> None:
        rows = (cells for _, cells in sorted(self._rows, key=lambda item: item[0]))
        write_output(self._path, encode_csv([self._header, *rows]))


def _has_columns(content: bytes, columns: Sequence[str]) -> bool:
    names = {name.removeprefix(b"mmr_") for name in re.findall(rb"\w+", content.partition(b"\n")[0])}
    return names.issuperset(map(str.encode, columns))
