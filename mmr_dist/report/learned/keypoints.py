"""One class's keypoints on a training image, and their matches in another image of the class."""

from collections.abc import Sequence

import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.report.elements import ReportSection, create_overlay, encode_image

_MAX_DOTS = 600
_MAX_LINES = 30
_GAP = 6  # pixels between the two cars


def build_keypoint_sections(labels: Sequence[str], diagnostics: Arrays) -> list[ReportSection]:
    if "car" not in diagnostics:
        return []
    label = labels[diagnostics["car_label"].item()]
    return [_build_selection_section(label, diagnostics), _build_match_section(label, diagnostics)]


def _build_selection_section(label: str, diagnostics: Arrays) -> ReportSection:
    car, positions, selected = diagnostics["car"], diagnostics["keypoints"], diagnostics["kept"]
    pooled = diagnostics["model_keypoints"]
    subsampled = pooled[:: 1 + len(pooled) // _MAX_DOTS]
    return ReportSection(
        title=f"Keypoints of {label}",
        text="This is the weakest class in validation. The keypoints of its training cars are pooled and ranked, "
        "and only the best are kept. Those should lie on what distinguishes it, such as its lights and its grille.",
        drawings=[
            encode_image(car, f"All {len(positions):,} on one car", create_overlay("dot", "minus", positions)),
            encode_image(car, f"Kept: {selected.sum():,}", create_overlay("dot", "good", positions[selected])),
            encode_image(car, f"Dropped: {(~selected).sum():,}", create_overlay("dot", "bad", positions[~selected])),
            encode_image(
                car, f"Kept from all the model's cars: {len(pooled):,}", create_overlay("dot", "good", subsampled)
            ),
        ],
        size="large",
    )


def _build_match_section(label: str, diagnostics: Arrays) -> ReportSection:
    car, query = diagnostics["car"], diagnostics["query"]
    matches = diagnostics["matches"][np.argsort(-diagnostics["match_similarity"], kind="stable")[:_MAX_LINES]]
    lines = matches + np.array([0, 0, 0, len(car) + _GAP])
    stacked = np.vstack([car, np.full((_GAP, car.shape[1]), 255, np.uint8), query])
    marks = create_overlay("line", "plus", lines), create_overlay("dot", "good", lines.reshape(-1, 2))
    caption = f"The best {len(lines)} of {len(diagnostics['matches']):,} matches"
    return ReportSection(
        title="A query's matches",
        text=f"Above, the keypoints that were kept for {label}. Below, where they were found in another of its "
        "training cars. Lines that run alike are matches that agree.",
        drawings=[encode_image(stacked, caption, *marks)],
        size="large",
    )
