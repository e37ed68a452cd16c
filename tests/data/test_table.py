import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.data.table import read_table
from tests.data.writers import write_text

ROLES = {"image": ("image", "file_name"), "x": ("x",)}


@pytest.fixture
def read(tmp_path):
    def read(content, **columns):
        table = read_table(write_text(tmp_path / "t.csv", content), ROLES, ["image"], columns)
        return [(row.cells["image"], table.parse_number(row, "x")) for row in table.rows]

    return read


@pytest.mark.parametrize(
    "content",
    [
        "image,x\na.jpg,1.5\nb.jpg,2",
        "\ufeffimage,x\r\na.jpg,1.5\r\nb.jpg,2\r\n",
        "image,x\ra.jpg,1.5\rb.jpg,2\r",
        "\nimage,x\n\na.jpg,1.5\n,\nb.jpg,2\n\n",
        "image;x\na.jpg;1,5\nb.jpg;2\n",
        "sep=;\nimage;x\na.jpg;1,5\nb.jpg;2\n",
        "image\tx\na.jpg\t1.5\nb.jpg\t2\n",
        "Gate 4, March\nImage\n\nimage,x\na.jpg,1.5\nb.jpg,2\n",
        'X (px), File Name ,,\n1.5, "a.jpg",,\n2 ,b.jpg\n',
        "image,x\na.jpg,1.5\n\ufeffimage,x\nb.jpg,2e0\n",
    ],
)
def test_csv_dialects_parse_identically(read, content):
    assert read(content) == [("a.jpg", 1.5), ("b.jpg", 2)]


def test_columns_can_be_named(read):
    assert read("Foto,image,x\na.jpg,no,1\n", image="foto") == [("a.jpg", 1)]
    with pytest.raises(InputError, match=r"no column 'Bild'.*Foto, x"):
        read("Foto,x\n", image="Bild")
    with pytest.raises(InputError, match="Did you mean 'image'"):
        read("image,x\n", imgae="image")


@pytest.mark.parametrize("number", ["1,040.5", "1.040,5", "1\N{NO-BREAK SPACE}040,5", "1'040.5"])
def test_unambiguous_thousands_separators(read, number):
    assert read(f"image;x\na;{number}\n") == [("a", 1040.5)]


def test_decimal_mark_is_inferred_from_other_cells(read):
    assert read("image;x\na;1,250\nb;0,5\n") == [("a", 1.25), ("b", 0.5)]
    assert read("image,x\na,1.250\n") == [("a", 1.25)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('image,x\na.jpg,"1,250"\n', "line 2.*decimal or thousands"),
        ("image;x\na.jpg;1.250\n", "line 2.*decimal or thousands"),
        ("image,x\n\na.jpg,nan\n", "x is 'nan'"),
        ("image,x\na.jpg,1,5\n", "line 2: the row has 3 cells"),
        ('image,x\n"a.jpg,1\nb.jpg,2\n', "line 2 is not valid CSV"),
        ("image,x,X\na.jpg,1,2\n", "two columns named 'x'"),
        ("a.jpg,1\n", "no column 'image'.*header row"),
        ("", "It is empty"),
    ],
)
def test_ambiguous_input_raises_descriptive_error(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_non_utf8_encoding_is_rejected(tmp_path):
    (tmp_path / "t.csv").write_text("image\nŠkoda.jpg\n", "cp1252")
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(tmp_path / "t.csv", ROLES, ["image"])
