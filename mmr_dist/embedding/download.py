"""The package's only request to an outside host: the pinned backbone, from the Hugging Face hub."""

import functools
import http.client
import os
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from mmr_dist.core.errors import MmrError
from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.checkpoint import (
    DEFAULT_HEAD_COUNT,
    WEIGHTS_FILE,
    compute_checksum,
    convert_tensors,
    read_vision_tensors,
)

_DEFAULT_ENDPOINT = "https://huggingface.co"
_TIMEOUT_SECONDS = 60  # per socket operation
_SKIP_CHUNK_BYTES = 2**20


class WeightsUnavailableError(MmrError):
    """The pretrained weights could not be downloaded. A later attempt may succeed."""


@dataclass(frozen=True)
class PinnedModel:
    repository: str
    revision: str
    checksum: str  # `compute_checksum` of the vision tensors
    download_megabytes: int
    head_count: int = DEFAULT_HEAD_COUNT

    @property
    def host(self) -> str | None:
        return urllib.parse.urlsplit(self.url).hostname

    @property
    def url(self) -> str:
        """HF_ENDPOINT selects a mirror, as it does for the hub's own client."""
        endpoint = os.environ.get("HF_ENDPOINT") or _DEFAULT_ENDPOINT
        return f"{endpoint.rstrip('/')}/{self.repository}/resolve/{self.revision}/{WEIGHTS_FILE}"


DEFAULT_MODEL = PinnedModel(
    repository="google/siglip2-base-patch16-224",  # Apache-2.0
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    checksum="9695892e1ba9bde7e9c27320deda0203f310464e39eb7631fe7e50ce042ddafc",
    download_megabytes=372,
)


def require_online(model: PinnedModel) -> None:
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in {"1", "true", "yes", "on"}:
        raise WeightsUnavailableError(f"Cannot download {model.repository}: HF_HUB_OFFLINE is set.")


def download_backbone(model: PinnedModel) -> Backbone:
    """Download, verify and convert the vision tower. The requests carry no token and no identifier."""
    try:
        tensors = read_vision_tensors(functools.partial(open_url_range, model.url))
    except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError, AttributeError) as error:
        raise WeightsUnavailableError(f"Cannot download {model.repository}: {str(error).rstrip('.')}.") from None
    if (checksum := compute_checksum(tensors)) != model.checksum:
        raise WeightsUnavailableError(
            f"The download of {model.repository} has the checksum {checksum}, expected {model.checksum}."
        )
    return convert_tensors(tensors, model.head_count)


@contextmanager
def open_url_range(url: str, start: int, stop: int) -> Iterator[BinaryIO]:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-{stop - 1}", "User-Agent": "mmr-dist"})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        # A mirror without range support sends the whole file.
        remaining = 0 if response.status == http.HTTPStatus.PARTIAL_CONTENT else start
        while remaining and (chunk := response.read(min(remaining, _SKIP_CHUNK_BYTES))):
            remaining -= len(chunk)
        yield response
