import base64

import numpy as np
from PIL import Image

from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.images import read_image
from mmr_dist.evaluation.metrics import apply_threshold, compute_metrics
from mmr_dist.report.errors import select_worst_errors
from tests.evaluation.factories import make_box, make_classification, make_detection, make_sample
from tests.serve.helpers import encode_png


def test_errors_are_sorted_by_confidence_and_diversified():
    predictions = [
        (make_sample(label="a"), [make_classification("a", 0.3, known=False)]),
        (make_sample(label="a"), [make_classification("a")]),
        (make_sample(label="c"), [make_classification("a", 0.5)]),
        *((make_sample(label="a"), [make_classification("b", score)]) for score in (0.7, 0.9, 0.8)),
    ]
    errors, count = select_worst_errors(compute_metrics("logo", predictions), 3)

    assert count == 5
    assert [error.detail for error in errors] == [
        "Taken for b, with 0.90",
        "Taken for b, with 0.80",
        "Taken for a, with 0.50",
    ]
    assert (
        select_worst_errors(compute_metrics("logo", predictions), 12)[0][-1].detail
        == "Unknown; nearest was a, with 0.30"
    )


def test_detection_errors_use_the_model_threshold():
    predictions = [
        (make_sample(boxes=(make_box(0),)), [make_detection(0, 0.9), make_detection(5, 0.8), make_detection(50, 0.1)]),
        (make_sample(boxes=(make_box(0), make_box(20))), [make_detection(0, 0.2)]),
    ]
    errors, _ = select_worst_errors(apply_threshold(compute_metrics("detector", predictions), 0.5), 12)
    assert [error.detail for error in errors] == [
        "Score 0.80; overlaps a box labelled car by 0.33",
        "Not found at any score",
        "Its score of 0.20 is below the threshold",
    ]


def test_large_image_is_downscaled_with_its_box_aligned(tmp_path):
    pixels = np.zeros((1500, 2000), np.uint8)
    pixels[900:1300, 1400:1900] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    missed = make_sample(tmp_path / "a.png", boxes=(Box(Rect(1400, 900, 500, 400), "car"),))
    (error,), _ = select_worst_errors(apply_threshold(compute_metrics("detector", [(missed, [])]), 0.5), 12)

    image = read_image(base64.b64decode(error.drawing.picture.partition(",")[2]))[..., 0]
    rows, columns = np.nonzero(image > 128)
    (marks,) = error.drawing.marks
    corner_and_size = marks.path.partition("H")[0].translate(str.maketrans("Mhv", "   ")).split()
    assert max(image.shape) == 400
    expected = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
    np.testing.assert_allclose(list(map(float, corner_and_size)), expected, atol=1)


def test_missing_or_modified_file_has_no_image(tmp_path):
    paths = [tmp_path / name for name in ("kept.png", "gone.png", "changed.png", "broken.png")]
    for path in paths:
        path.write_bytes(b"no image" if path.stem == "broken" else encode_png(0))
    metrics = compute_metrics(
        "logo", [(make_sample(path, label=path.stem), [make_classification("b")]) for path in paths]
    )
    paths[1].unlink()
    paths[2].write_bytes(encode_png(255, (30, 30)))

    assert [error.name for error in select_worst_errors(metrics, 12)[0] if error.drawing] == ["kept.png"]
