"""The page of `mmr review --report`: the clusters of unknown objects, then the images to label."""

import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from mmr_dist.core.crops import crop_and_limit_size
from mmr_dist.core.errors import InputError
from mmr_dist.data.images import read_image
from mmr_dist.inference.cpu import count_usable_cores
from mmr_dist.report.elements import ReportImage, encode_image
from mmr_dist.report.rendering import render_template
from mmr_dist.review.candidates import ReviewCandidate
from mmr_dist.review.ranking import ReviewResult

_MAX_CLUSTERS = 50
_MAX_CLUSTER_IMAGES = 18
_MAX_SELECTED_IMAGES = 1000
_CROP_SIZE = 240


def build_review_page(reference: str, result: ReviewResult, image_count: int) -> bytes:
    selected = result.selected[:_MAX_SELECTED_IMAGES]
    return render_template(
        "review.html",
        reference=reference,
        image_count=image_count,
        cluster_count=len(result.clusters),
        clusters=[
            (len(members), _encode_crops(members[:_MAX_CLUSTER_IMAGES])) for members in result.clusters[:_MAX_CLUSTERS]
        ],
        selected_count=len(result.selected),
        selected=list(zip(selected, _encode_crops([item.candidate for item in selected]), strict=True)),
    )


def _encode_crops(candidates: Sequence[ReviewCandidate]) -> list[ReportImage | None]:
    with ThreadPoolExecutor(count_usable_cores()) as pool:
        return list(pool.map(_encode_crop, candidates))


def _encode_crop(candidate: ReviewCandidate) -> ReportImage | None:
    try:
        rgb = read_image(candidate.row.uri or "")
    except InputError, OSError:
        return None
    crop = crop_and_limit_size(rgb, candidate.prediction.box, _CROP_SIZE)
    return encode_image(crop.pixels, posixpath.basename(candidate.row.image))
