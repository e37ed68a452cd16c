"""A logo classifier's grid search."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.report.elements import GridCell, ReportGrid, ReportSection


def build_grid_sections(facts: Mapping[str, Any], diagnostics: Arrays) -> list[ReportSection]:
    if "grid_accuracy" not in diagnostics:
        return []
    accuracy = diagnostics["grid_accuracy"].mean(axis=2)
    gammas, c_values = diagnostics["grid_gammas"].tolist(), diagnostics["grid_costs"].tolist()
    # Shade by rank: good hyperparameters differ far less from each other than from bad ones.
    levels, ranks = np.unique(accuracy, return_inverse=True)
    strength = (ranks.reshape(accuracy.shape) + 1) / len(levels)
    make_counts = Counter(facts["costs"].values())

    def build_cell(row: int, column: int) -> GridCell:
        chosen = make_counts[c_values[column]] if gammas[row] == facts["gamma"] else 0
        text = f"{accuracy[row, column]:.2%}" + (f" ({chosen})" if chosen else "")
        return GridCell(text=text, strength=strength[row, column], chosen=bool(chosen))

    grid = ReportGrid(
        corner="gamma \\ C",
        columns=[f"{c_value:g}" for c_value in c_values],
        rows=[(f"{gamma:g}", [build_cell(row, at) for at in range(len(c_values))]) for row, gamma in enumerate(gammas)],
    )
    text = (
        "The cross-validated accuracy of one brand against all others, averaged over the brands. "
        "Brands share gamma and choose their own C. The choices are outlined, with the number of brands in brackets."
    )
    return [ReportSection(title="The grid search", text=text, grid=grid)]
