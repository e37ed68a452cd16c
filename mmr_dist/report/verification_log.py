"""The page of `mmr verify --batch --report`: counts, then mismatches, then unsure rows by cause."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from mmr_dist.core.errors import InputError
from mmr_dist.data.images import read_image
from mmr_dist.data.log import ImageLog
from mmr_dist.inference.claims import ClaimResult, UnsureCause
from mmr_dist.inference.cpu import count_usable_cores
from mmr_dist.report.elements import ReportImage, Tone, create_overlay, encode_image
from mmr_dist.report.rendering import render_template


class _Limits(NamedTuple):
    """These bound the page to about 25 MB, whatever the log's size."""

    photo_count: int
    row_count: int


_MISMATCH_LIMITS = _Limits(photo_count=1000, row_count=10_000)
_UNSURE_LIMITS = _Limits(photo_count=24, row_count=1000)
_COORDINATE_COLUMN = re.compile(r"(plate.?)?(x|y|w|h|left|top|width|height|box)", re.IGNORECASE)
_PHOTO_SIZE = 340
_PAGE_SIZE = 60  # photos; a browser lays out only the pages that are open
_MAX_DETAIL_LENGTH = 300
_MAX_FREQUENT_CLAIMS = 10

_CAUSES: dict[UnsureCause, tuple[str, str]] = {
    "ambiguous": ("It may be another car", "The photo suggests another model, but not clearly. Look at these next."),
    "unrecognized": (
        "The car could not be recognized",
        "The photo is poor, or the model is one that was not in the training photos.",
    ),
    "unknown_claim": (
        "The registered model is not known",
        "Add photos of these models to the training data, or translate the names in a registration table.",
    ),
    "no_car": ("No car was found in the photo", "Check the camera's view, or add the plate's box to the log."),
    "bad_row": ("The photo or its row could not be read", "Correct these rows or restore their photos."),
}


class _Entry(NamedTuple):
    line: int
    image: str
    claim: str
    seen: str
    reason: str
    details: str
    photo: ReportImage | None


class _Group(NamedTuple):
    title: str
    hint: str
    result_count: int
    illustrated: list[_Entry]
    listed: list[_Entry]
    omitted_count: int
    frequent_claims: list[tuple[str, int]]


def build_verification_report(reference: str, log: ImageLog, results: Sequence[ClaimResult], is_fused: bool) -> bytes:
    mismatches = sorted(
        (result for result in results if result.verification.verdict == "mismatch"),
        key=lambda result: result.verification.score or 0,
    )
    unsure = [
        _build_group(log.header, *_CAUSES[cause], members, _UNSURE_LIMITS, "plus", list_claims=cause == "unknown_claim")
        for cause in _CAUSES
        if (members := [result for result in results if result.cause == cause])
    ]
    return render_template(
        "verification.html",
        reference=reference,
        log_name=posixpath.basename(log.uri),
        total=len(results),
        unit="vehicle" if is_fused else "row",
        counts=dict.fromkeys(("match", "mismatch", "unsure"), 0)
        | Counter(result.verification.verdict for result in results),
        mismatches=_build_group(log.header, "", "", mismatches, _MISMATCH_LIMITS, "bad"),
        unsure=unsure,
        page_size=_PAGE_SIZE,
    )


def _build_group(
    header: Sequence[str],
    title: str,
    hint: str,
    results: Sequence[ClaimResult],
    limits: _Limits,
    tone: Tone,
    list_claims: bool = False,
) -> _Group:
    illustrated, listed = results[: limits.photo_count], results[limits.photo_count : limits.row_count]
    with ThreadPoolExecutor(count_usable_cores()) as pool:
        entries = list(pool.map(lambda result: _build_entry(header, result, _encode_photo(result, tone)), illustrated))
    claims = Counter(result.verification.expect for result in results if list_claims and result.verification.expect)
    return _Group(
        title,
        hint,
        len(results),
        entries,
        [_build_entry(header, result, None) for result in listed],
        max(0, len(results) - limits.row_count),
        claims.most_common(_MAX_FREQUENT_CLAIMS),
    )


def _build_entry(header: Sequence[str], result: ClaimResult, photo: ReportImage | None) -> _Entry:
    row, car = result.row, result.verification.car
    seen = "no car" if car is None else car.label or (f"{car.make}, unknown model" if car.make else "unknown")
    details = " · ".join(
        f"{name}: {cell}"
        for name, cell in zip(header, row.cells, strict=False)
        if cell and not _COORDINATE_COLUMN.fullmatch(name)
    )
    return _Entry(
        row.line,
        row.image,
        result.verification.expect,
        seen,
        result.verification.reason if result.cause else "",  # a mismatch's reason only repeats `seen`
        details[:_MAX_DETAIL_LENGTH],
        photo,
    )


def _encode_photo(result: ClaimResult, tone: Tone) -> ReportImage | None:
    try:
        rgb = read_image(result.row.uri or "")
    except InputError, OSError:
        return None
    marks = [create_overlay("box", tone, [result.verification.car.box])] if result.verification.car else []
    return encode_image(rgb, "", *marks, max_size=_PHOTO_SIZE)
