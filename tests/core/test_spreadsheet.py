import csv

from mmr_dist.core.spreadsheet import encode_csv, unescape_cell


def test_formulas_become_text_and_round_trip():
    cells = ["=1+1", " @SUM(A1)", "-2+3", "+cmd|x", "-12.5", "a;=b", "Škoda", "two\nlines"]

    (written,) = csv.reader(encode_csv([cells]).decode("utf-8-sig").splitlines(keepends=True))

    assert written == [*(f"'{cell}" for cell in cells[:4]), *cells[4:]]
    assert list(map(unescape_cell, written)) == cells
