import pytest

from mmr_dist.report.redaction import redact_text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/ann/gate photos/a.jpg is an empty file", "…/a.jpg is an empty file"),
        (r"C:\Users\Ann Lee\a.jpg is listed in day/boxes.csv", "…/a.jpg is listed in day/boxes.csv"),
        (r"\\server\share\a.jpg: 1,2,3,4", "…/a.jpg: 1,2,3,4"),
        ("a.jpg is listed in '/mnt/ann/boxes.csv'", "a.jpg is listed in '…/boxes.csv'"),
        ("s3://ann/photos/a.jpg", "…/a.jpg"),
        ("file:///home/ann/a.jpg", "…/a.jpg"),
        ("rtsp://admin:p@ss@north/live?token=abc", "rtsp://north/live"),
        ("\udcff\x1b.jpg", "\\udcff\\x1b.jpg"),
    ],
)
def test_paths_and_credentials_are_redacted(text, shown):
    assert redact_text(text) == shown


@pytest.mark.parametrize("text", ["Škoda Octavia/车 1.jpg", "../a/b.jpg", "day / night / dusk", "<b>a</b></i>", "a@b"])
def test_other_text_is_unchanged(text):
    assert redact_text(text) == text
