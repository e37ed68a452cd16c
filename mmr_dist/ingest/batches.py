"""Immutable batches of ingested images. New images only add batches, so no file is read twice."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mmr_dist.core.crops import Crop
from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.core.storage import Directory
from mmr_dist.core.versions import find_code_dependencies, get_code_version
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.deduplication.thumbnails import THUMBNAIL_SHAPE, create_thumbnails
from mmr_dist.data.files import read_bytes
from mmr_dist.data.images import get_skip_reason, read_image
from mmr_dist.ingest.crop_storage import CropLocation, pack_crops, read_crops
from mmr_dist.ingest.image_refs import CropExtractor
from mmr_dist.store.cache import CacheEntry, FeatureStore

IMAGES_DIRECTORY = "images"  # the store's subdirectory for batches

# An unreadable file has an empty content hash.
FILE_DTYPE = np.dtype([("key", "S32"), ("content_hash", "S32"), ("width", "<i4"), ("height", "<i4")])
CROP_DTYPE = np.dtype(
    [(name, "<i4") for name in ("file_index", "extractor_index", "height", "width", "channels")]
    + [("offset", "<i8")]
    + [(name, "<f8") for name in ("region_x", "region_y", "region_width", "region_height")]
)


class FileRequest(NamedTuple):
    """The fields of a Sample that determine what is stored for it."""

    uri: str
    file_version: str
    boxes: tuple[Box, ...]

    @classmethod
    def from_sample(cls, sample: Sample) -> FileRequest:
        return cls(sample.uri, sample.file_version, sample.boxes)

    def compute_key(self) -> str:
        """Return a key that changes whenever the file or its boxes may have changed."""
        return hashlib.sha256(ascii(tuple(self)).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class FileRecord:
    """What ingestion found in one file."""

    key: str  # see `FileRequest.compute_key`
    uri: str
    file_version: str
    error_message: str | None = None
    content_hash: str = ""
    width: int = 0
    height: int = 0


class BatchRows(NamedTuple):
    """A selection of one batch's files."""

    batch: CacheEntry
    rows: np.ndarray


def get_ingest_version(extractors: Sequence[CropExtractor]) -> str:
    """Return a hash of the code that produces the crops of `extractors`."""
    return get_code_version(__name__, *find_code_dependencies(extractors))


def get_batch_store(store: FeatureStore, extractors: Sequence[CropExtractor]) -> FeatureStore:
    """Return the store for the batches of `extractors`. Its name includes the code version, hiding stale layouts."""
    name = f"{get_code_version(__name__)[:12]}-{compute_digest(get_ingest_version(extractors), extractors)[:12]}"
    return replace(store, directory=store.directory / IMAGES_DIRECTORY / name)


def is_current_batch_store(batches: Directory) -> bool:
    return batches.url.rpartition("/")[2].startswith(get_code_version(__name__)[:12])


def ingest_batch(source: Sequence[FileRequest] | BatchRows, extractors: Sequence[CropExtractor]) -> Arrays:
    """Task: build a batch from files, or from some rows of another batch."""
    if isinstance(source, BatchRows):
        images = list(_copy_images(source, len(extractors)))
    else:
        images = [_read_file(request, extractors) for request in source]
    # Ordered by extractor, as a stage reads one extractor's crops of many images.
    owners_and_crops = [
        ((file_index, extractor_index), crop)
        for extractor_index in range(len(extractors))
        for file_index, image in enumerate(images)
        if image.crops
        for crop in image.crops[extractor_index]
    ]
    pixel_arrays, locations = pack_crops([crop for _, crop in owners_and_crops])
    crop_rows = [
        (*owner, *(*location.shape, 0)[:3], location.offset, *location.region)
        for (owner, _), location in zip(owners_and_crops, locations, strict=True)
    ]
    records = [{name: getattr(image.file, name) for name in FileRecord.__slots__} for image in images]
    return pixel_arrays | {
        "files": np.frombuffer(json.dumps(records).encode(), np.uint8),
        "crops": np.array(crop_rows, CROP_DTYPE),
        "thumbnails": np.array([image.thumbnail for image in images]),
    }


def decode_file_records(content: np.ndarray) -> list[FileRecord]:
    """Decode a batch's array `files`."""
    return [FileRecord(**record) for record in json.loads(content.tobytes())]


def decode_crop_locations(crops: np.ndarray, extractor_index: int, file_count: int) -> list[tuple[CropLocation, ...]]:
    """Return each file's locations of one extractor's crops, from a batch's array `crops`."""
    locations: list[list[CropLocation]] = [[] for _ in range(file_count)]
    selected = crops[crops["extractor_index"] == extractor_index]
    for file_index, _, height, width, channels, offset, *region in selected.tolist():
        shape = (height, width, channels) if channels else (height, width)
        locations[file_index].append(CropLocation(offset, shape, Rect(*region)))
    return list(map(tuple, locations))


@dataclass(frozen=True)
class _IngestedImage:
    file: FileRecord
    thumbnail: np.ndarray
    crops: Sequence[Sequence[Crop]] = ()  # per extractor


def _read_file(request: FileRequest, extractors: Sequence[CropExtractor]) -> _IngestedImage:
    file = FileRecord(request.compute_key(), request.uri, request.file_version)
    try:
        content = read_bytes(request.uri)
        rgb = read_image(content)
    except InputError as error:
        return _IngestedImage(replace(file, error_message=get_skip_reason(error)), np.zeros(THUMBNAIL_SHAPE, np.uint8))
    file = replace(file, content_hash=compute_digest(content), width=rgb.shape[1], height=rgb.shape[0])
    # Copies, as a view would keep the whole decoded image in memory.
    crops = [[Crop(crop.pixels.copy(), crop.region) for crop in extract(rgb, request.boxes)] for extract in extractors]
    return _IngestedImage(file, create_thumbnails(rgb, request.boxes), crops)


def _copy_images(source: BatchRows, extractor_count: int) -> Iterator[_IngestedImage]:
    arrays, rows = source.batch.read_all("files", "crops", "thumbnails"), source.rows.tolist()
    files = decode_file_records(arrays["files"])
    by_extractor = [decode_crop_locations(arrays["crops"], index, len(files)) for index in range(extractor_count)]
    crops = read_crops(source.batch, (each for locations in by_extractor for row in rows for each in locations[row]))
    for row in rows:
        image_crops = [[crops[location] for location in locations[row]] for locations in by_extractor]
        yield _IngestedImage(files[row], arrays["thumbnails"][row], image_crops)
