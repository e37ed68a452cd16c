"""YOLO: one text file per image, beside it or under `labels/`. `yolo_config` selects the images."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats import yolo_config, yolo_labels
from mmr_dist.data.formats.documents import try_parse
from mmr_dist.data.formats.yolo_config import YoloConfig
from mmr_dist.data.formats.yolo_labels import LabelLine
from mmr_dist.data.index import DatasetIndex, decode_name, get_stem, normalize_path
from mmr_dist.data.records import (
    NORMALIZED_FRAME,
    AnnotationRecord,
    InvalidAnnotationError,
    NoLabelsError,
    format_invalid_reason,
)

_LAST_IMAGE_DIRECTORY = re.compile(r"\A(.*)/(images|jpegimages)(?=/|\Z)", re.IGNORECASE | re.DOTALL)

type _ParsedFile = list[LabelLine] | InputError


def list_external_labels(index: DatasetIndex) -> list[FileInfo]:
    """List the `labels` directory that corresponds to a root such as `train/images`."""
    return [file for directory in _list_label_directories(index.root)[:-1] for file in files.list_files(directory)]


def read_yolo(index: DatasetIndex, config: YoloConfig | None = None) -> list[AnnotationRecord]:
    """Read the data set that `config` describes, or else every one below `index.root`."""
    configs = [config] if config else yolo_config.find_configs(index) or [YoloConfig(index.root)]
    selected, listed_for_training = _select_images(index, configs, follow_paths=config is not None)
    images = list(dict.fromkeys([*selected, *index.images]))
    label_files, unmatched = _match_label_files(index, images)
    text_files = [*{label_files[image]: None for image in selected if image in label_files}, *unmatched]
    parsed = dict(
        zip(text_files, files.map_files(partial(try_parse, yolo_labels.parse_lines), text_files), strict=True)
    )
    unmatched = [file for file in unmatched if parsed[file] and not isinstance(parsed[file], InputError)]
    if not label_files:
        label_files = _match_by_stem(index, unmatched)
        unmatched = sorted(set(unmatched) - set(label_files.values()), key=lambda file: file.uri)

    # A directory without any label file has not been labelled yet, unless it is listed for training.
    labelled_directories = {posixpath.dirname(image.uri) for image in label_files}
    selected = {
        image: image_config
        for image, image_config in selected.items()
        if posixpath.dirname(image.uri) in labelled_directories or (label_files and image in listed_for_training)
    }
    records = _build_records(index, selected, label_files, parsed)
    records = _report_unmatched_files(index, records, label_files, unmatched)
    if not records and config and config.file:
        raise NoLabelsError(f"No image in {index.root} has a YOLO label file. Check `path` in {config.file.uri}.")
    return records


def _select_images(
    index: DatasetIndex, configs: Sequence[YoloConfig], follow_paths: bool
) -> tuple[dict[FileInfo, YoloConfig], set[FileInfo]]:
    """Declare the listed images' splits. Returns each image to read with its config, and those listed for training."""
    selected: dict[FileInfo, YoloConfig] = {}
    listed_for_training: set[FileInfo] = set()
    for config in sorted(configs, key=lambda config: len(config.root)):
        is_parent = not follow_paths and index.root.startswith(config.root + "/")
        try:
            splits = yolo_config.list_splits(index, config)
        except InputError:
            if not is_parent:  # a config above the given directory may describe other images
                raise
            splits = {}
        if is_parent:
            splits = {image: split for image, split in splits.items() if image.uri.startswith(index.root + "/")}
        lists_training = "train" in splits.values()
        for image in index.images:
            is_unlisted = lists_training and image not in splits and index.get_split(image) != "test"
            if image.uri.startswith(config.root + "/") and not index.is_derived(image):
                selected[image] = config
                if is_unlisted:
                    del selected[image]
        selected |= dict.fromkeys(splits, config)
        index.declared_splits |= {image.uri: split for image, split in splits.items()}
        listed_for_training |= {image for image, split in splits.items() if split == "train"}
    return {
        image: config for image, config in selected.items() if index.get_split(image) != "other"
    }, listed_for_training


def _list_label_directories(image_directory: str) -> list[str]:
    """Return the directories that may have an image's label file, in order of priority."""
    if not _LAST_IMAGE_DIRECTORY.match(image_directory):
        return [image_directory]
    return [
        *(_LAST_IMAGE_DIRECTORY.sub(rf"\1/{name}", image_directory) for name in ("labels", "Labels")),
        image_directory,
    ]


def _match_label_files(
    index: DatasetIndex, images: Sequence[FileInfo]
) -> tuple[dict[FileInfo, FileInfo], list[FileInfo]]:
    """Return each image's label file, and the non-empty text files that belong to no image."""
    directories = {directory: _list_label_directories(directory) for directory in _get_directories(images)}
    external = {
        path for paths in directories.values() for path in paths if not (path + "/").startswith(index.root + "/")
    }
    listing = [*index.files, *(file for directory in sorted(external) for file in files.list_files(directory))]
    text_files = list(dict.fromkeys(file for file in listing if files.get_suffix(file.uri) == ".txt"))
    label_files: dict[FileInfo, FileInfo] = {}
    for get_key in (str, lambda stem: normalize_path(decode_name(stem))):
        used = set(label_files.values())
        by_name = defaultdict(list)
        for file in (file for file in text_files if file not in used):
            by_name[posixpath.dirname(file.uri), get_key(get_stem(file.uri))].append(file)
        for image in (image for image in images if image not in label_files):
            keys = (
                (directory, get_key(get_stem(image.uri))) for directory in directories[posixpath.dirname(image.uri)]
            )
            if len(matches := next((by_name[key] for key in keys if key in by_name), [])) == 1:
                label_files[image] = matches[0]
    used = set(label_files.values())
    return label_files, [file for file in text_files if file.size and file not in used]


def _match_by_stem(index: DatasetIndex, text_files: Sequence[FileInfo]) -> dict[FileInfo, FileInfo]:
    """Match label files in an unconventional directory, such as `annotations` or `txt`."""
    return {image: file for file in text_files if (image := index.find_paired_image(file))}


def _build_records(
    index: DatasetIndex,
    configs: Mapping[FileInfo, YoloConfig],
    label_files: Mapping[FileInfo, FileInfo],
    parsed: Mapping[FileInfo, _ParsedFile],
) -> list[AnnotationRecord]:
    all_lines = [line for lines in parsed.values() if not isinstance(lines, InputError) for line in lines]
    has_keypoints = yolo_labels.detect_keypoints(all_lines)

    @cache
    def read_directory_names(directory: str) -> dict[int, str]:
        """LabelImg writes a classes.txt into each directory, in that directory's order of first use."""
        own_names = yolo_config.read_class_names(index.get_file(f"{directory}/classes.txt"))
        return own_names or read_shared_names()

    read_shared_names = cache(partial(yolo_config.find_shared_class_names, index))
    records = []
    for image, config in configs.items():
        record = AnnotationRecord(index.get_name(image), image, "boxes", frame=NORMALIZED_FRAME)
        if file := label_files.get(image):
            names = config.names or read_directory_names(posixpath.dirname(file.uri))
            if not names:
                index.add_note("No data.yaml or classes.txt names the YOLO classes, so their numbers are the labels.")
            try:
                if isinstance(lines := parsed[file], InputError):
                    raise InvalidAnnotationError(str(lines))
                with_keypoints = config.has_keypoints or has_keypoints
                boxes = tuple(yolo_labels.parse_box(line, names, config.class_count, with_keypoints) for line in lines)
                record = replace(record, boxes=boxes)
            except InvalidAnnotationError as error:
                record = replace(record, skip_reason=format_invalid_reason(index.get_name(file), error))
        records.append(record)
    return records


def _report_unmatched_files(
    index: DatasetIndex,
    records: Sequence[AnnotationRecord],
    labelled_images: Collection[FileInfo],
    unmatched: Sequence[FileInfo],
) -> list[AnnotationRecord]:
    """Prevent an image from becoming a negative because its label file is misnamed or misplaced."""
    by_stem = {normalize_path(get_stem(file.uri)): file for file in unmatched}
    orphans = [file for file in unmatched if not index.find_images_by_stem(get_stem(file.uri))]
    positive_count = sum(bool(record.boxes) for record in records)
    if len(orphans) > positive_count and (not records or positive_count < len(records)):
        raise InputError(
            f"The YOLO label files {index.format_names(orphans)} match no image. Give each the name of its image."
        )
    checked = []
    for record in records:
        if record.file not in labelled_images and (file := by_stem.get(normalize_path(get_stem(record.name)))):
            reason = f"has no label file at the conventional path, but there is {index.get_name(file)}"
            record = replace(record, skip_reason=reason)
        checked.append(record)
    if count := sum(record.file not in labelled_images and not record.skip_reason for record in checked):
        index.add_note(f"Images with no YOLO label file are read as containing no object: {count} of {len(records)}.")
    return checked + [
        AnnotationRecord(index.get_name(file), None, "boxes", file, skip_reason="has no image") for file in orphans
    ]


def _get_directories(images: Iterable[FileInfo]) -> set[str]:
    return {posixpath.dirname(image.uri) for image in images}
