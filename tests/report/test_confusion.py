from mmr_dist.evaluation.metrics import compute_metrics
from mmr_dist.report.confusion import build_confusion_sections
from tests.evaluation.factories import make_predictions, make_sample


def get_counts(grid):
    return {title: [int(cell.text or 0) for cell in cells] for title, cells in grid.rows}


def test_rows_are_true_classes_and_columns_are_predictions():
    predictions = [*make_predictions("aa", "aa", "ac", "ba"), (make_sample(label="b"), [])]
    (section,) = build_confusion_sections(compute_metrics("vehicle", predictions))

    assert section.grid.columns == ["a", "b", "c", "(not found)"]
    assert get_counts(section.grid) == {"a": [2, 0, 1, 0], "b": [1, 0, 0, 1]}


def test_many_classes_give_an_overview_image_and_a_submatrix():
    labels = [f"model {index:03}" for index in range(250)]
    pairs = [*zip(labels, labels, strict=True), *zip(labels[:40], labels[100:], strict=False)]
    metrics = compute_metrics("logo", make_predictions(*pairs, *[("model 249", "model 007")] * 3))
    overview, submatrix = build_confusion_sections(metrics)

    assert overview.drawings[0].width == 750
    assert overview.table.rows[0] == ["model 249", "model 007", "3", "75.0%"]
    assert submatrix.grid.columns[:2] == ["model 249", "model 007"]
    assert len(submatrix.grid.rows) == 20
    assert all(sum(row) == metrics.per_class[label]["objects"] for label, row in get_counts(submatrix.grid).items())
