"""The confusion matrix, in a form that stays readable for any number of classes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mmr_dist.evaluation.metrics import MetricSet
from mmr_dist.report.elements import GridCell, ReportGrid, ReportImage, ReportSection, ReportTable, encode_image

MAX_GRID_CLASSES = 30

_SUBMATRIX_CLASSES = 20
_MAX_PAIRS = 15
_OVERVIEW_SIZE = 750
_BACKGROUND_COLOUR, _CORRECT_COLOUR, _ERROR_COLOUR = np.array([(247, 247, 245), (10, 143, 91), (208, 48, 48)])

ConfusionCounts = Counter[tuple[str, str | None]]  # by true and top-1 label; the latter is None for a missed object


def build_confusion_sections(metrics: MetricSet) -> list[ReportSection]:
    counts: ConfusionCounts = Counter((outcome.label, outcome.top_label) for outcome in metrics.outcomes)
    totals = {label: class_metrics["objects"] for label, class_metrics in metrics.per_class.items()}
    labels = sorted({label for pair in counts for label in pair if label is not None})
    text = "Each row is a true class, and each column the top of the ranking, even when the answer was unknown."
    if len(labels) <= MAX_GRID_CLASSES:
        return [ReportSection(title="Confusion matrix", text=text, grid=_build_grid(counts, totals, labels))]

    pairs = sorted(
        ((count, truth, predicted) for (truth, predicted), count in counts.items() if predicted != truth),
        key=lambda pair: (-pair[0], pair[1], pair[2] or ""),
    )
    overview = _draw_overview(counts, totals, labels)
    full_matrix = ReportSection(title="Confusion matrix", text=text, drawings=[overview], size="large")
    if not pairs:
        return [full_matrix]
    full_matrix.table = ReportTable(
        header=["true class", "taken for", "times", "of the class"],
        rows=[
            [truth, predicted or "(not found)", f"{count:,}", f"{count / totals[truth]:.1%}"]
            for count, truth, predicted in pairs[:_MAX_PAIRS]
        ],
    )
    # Ordered by pair, so that classes confused with each other are adjacent.
    confused = list(dict.fromkeys(label for _, *pair in pairs for label in pair if label))[:_SUBMATRIX_CLASSES]
    text = f"The part of the matrix for the {len(confused)} classes in the commonest mistakes."
    return [
        full_matrix,
        ReportSection(title="The most confused classes", text=text, grid=_build_grid(counts, totals, confused)),
    ]


def _build_grid(counts: ConfusionCounts, totals: dict[str, int], labels: Sequence[str]) -> ReportGrid:
    rows = [label for label in labels if label in totals]
    columns = [(predicted, [counts[truth, predicted] for truth in rows]) for predicted in labels]
    missed = [counts[truth, None] for truth in rows]
    others = [totals[truth] - missed[row] - sum(column[row] for _, column in columns) for row, truth in enumerate(rows)]
    columns += [(title, column) for title, column in (("(others)", others), ("(not found)", missed)) if any(column)]
    return ReportGrid(
        corner="true \\ answered",
        columns=[title for title, _ in columns],
        rows=[
            (truth, [_build_cell(column[row], totals[truth], title == truth) for title, column in columns])
            for row, truth in enumerate(rows)
        ],
        upright_columns=True,
    )


def _build_cell(count: int, total: int, is_correct: bool) -> GridCell:
    if not count:
        return GridCell(text="")
    return GridCell(text=f"{count:,}", tone="good" if is_correct else "bad", strength=_compute_intensity(count, total))


def _compute_intensity(count: int, total: int) -> float:
    """The offset keeps a single error visible."""
    return 0.3 + 0.7 * count / total


def _draw_overview(counts: ConfusionCounts, totals: dict[str, int], labels: Sequence[str]) -> ReportImage:
    """Draw one square per cell. Above one class per pixel, neighbours share a pixel and errors are drawn last."""
    size = min(len(labels), _OVERVIEW_SIZE)
    pixel_indices = {label: index * size // len(labels) for index, label in enumerate(labels)}
    pixels = np.full((size, size, 3), _BACKGROUND_COLOUR, np.uint8)
    for (truth, predicted), count in sorted(counts.items(), key=lambda item: item[0][0] != item[0][1]):
        if predicted is not None:
            colour = _CORRECT_COLOUR if predicted == truth else _ERROR_COLOUR
            pixels[pixel_indices[truth], pixel_indices[predicted]] = _BACKGROUND_COLOUR + _compute_intensity(
                count, totals[truth]
            ) ** 0.5 * (colour - _BACKGROUND_COLOUR)
    zoom = _OVERVIEW_SIZE // size
    caption = f"All {len(labels):,} classes, from {labels[0]} at the top left to {labels[-1]}. Red is a mistake."
    return encode_image(pixels.repeat(zoom, 0).repeat(zoom, 1), caption, max_size=_OVERVIEW_SIZE, lossless=True)
