"""`mmr review`."""

from contextlib import closing
from typing import Annotated, Any

import typer

from mmr_dist.cli.common import (
    BundleArgument,
    ColumnsOption,
    HomeOption,
    InferenceWorkersOption,
    InputPathsArgument,
    JsonOption,
    parse_key_value_pairs,
    print_json,
    print_listings,
    print_output,
    print_table,
    report_progress,
)
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.references import resolve_bundle
lazy from mmr_dist.core.kinds import get_kind
lazy from mmr_dist.core.outputs import check_output_path
lazy from mmr_dist.inference.batch import FilePredictor
lazy from mmr_dist.inference.cpu import count_usable_cores
lazy from mmr_dist.inference.passes import find_log, list_image_rows
lazy from mmr_dist.inference.process_pool import map_in_processes
lazy from mmr_dist.report.review_page import build_review_page
lazy from mmr_dist.report.saving import save_report, validate_report_path
lazy from mmr_dist.review.candidates import CandidateExtractor, ReviewCandidate, SkippedRow
lazy from mmr_dist.review.ranking import ReviewResult, rank_candidates
lazy from mmr_dist.review.worksheet import write_worksheet

_MAX_COUNT = 10_000


def review(
    bundle: BundleArgument,
    paths: InputPathsArgument,
    count: Annotated[int, typer.Option(min=1, max=_MAX_COUNT, metavar="N", help="How many images to select.")] = 100,
    csv: Annotated[
        str | None, typer.Option(metavar="OUT.csv", help="Write them as training data with blank labels.")
    ] = None,
    report: Annotated[str | None, typer.Option(metavar="OUT.html", help="Write a page with their images.")] = None,
    columns: ColumnsOption = None,
    workers: InferenceWorkersOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Rank unlabelled images by how much a label would help, and cluster the unknown ones."""
    loaded = resolve_bundle(bundle, home).load()
    kind = get_kind(loaded.kind)
    if kind.is_detection:
        raise InputError(f"{loaded.reference} is a detector. Reviewing needs a bundle that names classes.")
    log = find_log(paths, parse_key_value_pairs(columns, "--column"), loaded)
    rows = log.rows if log else [row for path in paths for row in list_image_rows(path)]
    has_plates = any(row.plate for row in rows)
    predictor = FilePredictor(loaded)
    predictor.check_options(has_plates)
    if csv is not None:
        check_output_path(csv, "--csv")
    report_uri = None if report is None else validate_report_path(report, "review.html")

    extract = CandidateExtractor(predictor).extract_candidate
    with closing(map_in_processes(extract, rows, workers or count_usable_cores())) as stream:
        extracted = list(report_progress(stream, len(rows), is_enabled=True))
    candidates = [item for item in extracted if isinstance(item, ReviewCandidate)]
    skipped = [f"{item.row.image}: {item.reason}" for item in extracted if isinstance(item, SkippedRow)]
    if not candidates:
        raise InputError(f"None of the {len(rows):,} images can be reviewed. {skipped[0]}")
    result = rank_candidates(candidates, count)
    if csv is not None:
        write_worksheet(csv, result.selected, kind.localizes, has_plates)
    if report_uri:
        save_report(report_uri, build_review_page(loaded.reference, result, len(candidates)))

    if as_json:
        print_json({"bundle": loaded.reference, **_serialize_result(result), "skipped": skipped})
        return
    unknown_count = sum(candidate.prediction.label is None for candidate in candidates)
    print_output(f"{loaded.reference} reviewed {len(candidates):,} images, and {unknown_count:,} are unknown.")
    if csv is None:
        cells = [
            (item.row.image, item.prediction.label or "unknown", f"{item.prediction.score:.2f}", cluster or "")
            for item, cluster in result.selected
        ]
        print_table([("label next", "prediction", "score", "cluster"), *cells])
    clusters = [
        f"{number}: {len(members):,} images, such as {members[0].row.image}"
        for number, members in enumerate(result.clusters, start=1)
    ]
    listings = {"Clusters of unknown images": clusters, "Skipped images": skipped}
    print_listings({title: lines for title, lines in listings.items() if lines})
    if csv is not None:
        print_output(
            f"Fill in the labels of {csv} ({len(result.selected):,} rows), then train on it with your other data."
        )
    if report_uri:
        print_output(f"Report: {report_uri}")


def _serialize_result(result: ReviewResult) -> dict[str, Any]:
    return {
        "selected": [
            {"image": candidate.row.image, "cluster": cluster, "object": candidate.prediction.to_json()}
            for candidate, cluster in result.selected
        ],
        "clusters": [
            {"cluster": number, "images": [member.row.image for member in members]}
            for number, members in enumerate(result.clusters, start=1)
        ],
    }
