"""A YOLO data set's description: `data.yaml`, resolved by Ultralytics' rules, or Darknet's list files."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.index import IMAGE_DIRECTORY_NAMES, DatasetIndex
from mmr_dist.data.split_names import SplitName, parse_split_name

SUFFIXES = (".yaml", ".yml")

_CONFIG_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
_CLASS_FILE_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SPLIT_KEYS: dict[str, SplitName] = {
    "val": "val",
    "valid": "val",
    "validation": "val",
    "train": "train",
    "test": "test",
}
_MAX_PARENT_LEVELS = 2  # from images/train up to the data set's root
_MAX_ALIASES = 16


@dataclass(frozen=True)
class YoloConfig:
    root: str
    file: FileInfo | None = None
    paths: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by key of _SPLIT_KEYS
    names: Mapping[int, str] = field(default_factory=dict)
    class_count: int | None = None
    has_keypoints: bool = False


def read_config(file: FileInfo) -> YoloConfig:
    content = _load_yaml(file)
    paths = {key: listed for key in _SPLIT_KEYS if (listed := _get_paths(file, content, key))}
    names = content.get("names") or []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(_is_index(number) and isinstance(name, str) for number, name in pairs):
        raise InputError(f"{file.uri}: names must be a list of labels, or a mapping of class numbers to labels.")
    return YoloConfig(
        _find_root(file, _get_paths(file, content, "path"), [path for listed in paths.values() for path in listed]),
        file,
        paths,
        {int(number): name for number, name in pairs},
        int(content["nc"]) if _is_index(content.get("nc")) else None,
        "kpt_shape" in content,
    )


def find_configs(index: DatasetIndex) -> list[YoloConfig]:
    """Return one description per data set below `index.root`, or else the nearest one above it."""
    by_root: dict[str, YoloConfig] = {}
    candidates = [file for file in index.files if files.get_suffix(file.uri) in SUFFIXES and _is_config(file)]
    for file in sorted(candidates, key=lambda file: posixpath.basename(file.uri) not in _CONFIG_NAMES):
        config = read_config(file)
        first = by_root.setdefault(config.root, config)
        if first.file and posixpath.basename(first.file.uri) not in _CONFIG_NAMES and first.paths != config.paths:
            raise InputError(
                f"{first.file.uri} and {file.uri} describe different splits. Give the path of one of them."
            )
    parent = None if by_root else next(filter(_is_config, _find_in_parents(index, _CONFIG_NAMES)), None)
    return [read_config(parent)] if parent else list(by_root.values())


def find_shared_class_names(index: DatasetIndex) -> dict[int, str]:
    inside = [
        file
        for file in index.files
        if posixpath.basename(file.uri).lower() in _CLASS_FILE_NAMES or files.get_suffix(file.uri) == ".names"
    ]
    return read_class_names(inside[0] if inside else next(_find_in_parents(index, _CLASS_FILE_NAMES), None))


def read_class_names(file: FileInfo | None) -> dict[int, str]:
    lines = files.read_text(file).rstrip("\x1a").splitlines() if file else []
    return dict(enumerate(line.strip() for line in lines if line.strip()))


def list_splits(index: DatasetIndex, config: YoloConfig) -> dict[FileInfo, SplitName]:
    """Map each image that `config` lists to its split. An image listed for both training and test is test data."""
    splits: dict[FileInfo, SplitName] = {}
    describes_training = "train" in config.paths
    for key, split in _SPLIT_KEYS.items():
        # Darknet's convention applies where data.yaml is silent.
        implicit_paths = _find_darknet_lists(index, config.root, key) if key == "test" or not describes_training else []
        for path in config.paths.get(key, implicit_paths):
            images = _list_images(index, config.root, path, is_required=key in config.paths)
            if not images and key in config.paths and config.file:
                message = f"{config.file.uri} has '{key}: {path}', but there are no such images in {config.root}."
                if key == "train" or (key == "test" and not describes_training):
                    raise InputError(f"{message} Correct that line, or `path`.")
                index.add_note(message)
            # Ultralytics requires `val`, so data sets without one point it at their test images.
            is_test = split == "val" and parse_split_name("/".join(path.split("/")[-2:])) == "test"
            splits |= dict.fromkeys(images, "test" if is_test else split)
    return splits


def _find_darknet_lists(index: DatasetIndex, root: str, key: str) -> list[str]:
    """Find `test.txt` at any depth, and other lists only where they are above every image and so can be complete."""
    name = f"{key}.txt"
    if index.root.startswith(root + "/"):
        return [name]
    uris = [
        file.uri for file in index.files if file.uri.startswith(root + "/") and file.uri.lower().endswith("/" + name)
    ]
    images = [image.uri for image in index.images if image.uri.startswith(root + "/")]
    return [uri for uri in uris if key == "test" or all(image.startswith(uri[: -len(name)]) for image in images)]


def _list_images(index: DatasetIndex, root: str, path: str, is_required: bool) -> list[FileInfo]:
    """List the images in the directory or list file `path`."""
    uri = _resolve_path(path, root)
    list_file = files.stat_file(uri) if uri else None
    if list_file is None:
        return [file for file in files.list_files(uri) if files.is_image(file.uri)] if uri else []
    if files.is_image(list_file.uri):
        return [list_file]
    images, missing = [], []
    for line in files.read_text(list_file).rstrip("\x1a").splitlines():
        reference = line.strip().replace("\\", "/")
        if not files.is_image(reference):
            continue
        directory = posixpath.dirname(list_file.uri)
        bases = (root, directory) if is_required and not reference.startswith("./") else (directory, root)
        candidates = (uri for base in bases for uri in _list_candidates(reference, base))
        exact = next(filter(None, map(index.get_file, candidates)), None)
        if image := exact or index.find_image(reference, list_file):
            images.append(image)
        else:
            missing.append(reference)
    if missing and (images or is_required):
        index.add_note(f"{index.get_name(list_file)} lists {len(missing):,} missing images, such as {missing[0]}.")
    return images


def _list_candidates(path: str, root: str) -> Iterator[str]:
    """Yield `path` from `root`, then its ever shorter suffixes, as it may be a path on another machine."""
    if "\0" in path or ("://" in path and not files.is_remote(path)):
        return
    yield files.resolve_uri(path, root)
    names = [name for name in path.split("/") if name]
    is_absolute = path.startswith("/") or path[1:2] == ":"
    # A relative path loses only the prefix that Roboflow, Darknet or a project directory adds.
    prefixes = ("..", ".", "data", "dataset", "datasets", *root.split("/")[-2:])
    for start in range(1, len(names)):
        if not is_absolute and names[start - 1] not in prefixes:
            return
        if start < len(names) - 1 or names[-1] not in IMAGE_DIRECTORY_NAMES or not parse_split_name(names[-2]):
            yield files.resolve_uri("/".join(names[start:]), root)


def _resolve_path(path: str, root: str) -> str | None:
    return next(filter(files.path_exists, _list_candidates(path, root)), None)


def _find_root(file: FileInfo, stated: Sequence[str], paths: Sequence[str]) -> str:
    """`path` is relative to the file, to its project or to the project's `datasets`. It may be another machine's."""
    directory = posixpath.dirname(file.uri)
    bases = [files.resolve_uri(name, directory) for name in (".", "..", "datasets", "../datasets")]
    candidates = [files.resolve_uri(path, base) for path in stated if "\0" not in path for base in bases] + bases[:2]
    return next((root for root in candidates if any(_resolve_path(path, root) for path in paths)), directory)


def _find_in_parents(index: DatasetIndex, names: Sequence[str]) -> Iterator[FileInfo]:
    paths = ("../" * levels + name for levels in range(1, _MAX_PARENT_LEVELS + 1) for name in names)
    return filter(None, (files.stat_file(files.resolve_uri(path, index.root)) for path in paths))


def _is_config(file: FileInfo) -> bool:
    content = _load_yaml(file)
    return "names" in content or ("train" in content and not isinstance(content["train"], dict))


def _load_yaml(file: FileInfo) -> dict[str, Any]:
    text = files.read_text(file)
    try:
        if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)) > _MAX_ALIASES:
            raise InputError(f"{file.uri} has more than {_MAX_ALIASES} YAML aliases. Write the values out.")
        content = yaml.load(text, yaml.BaseLoader)  # keeps `no` and `007` as strings
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file.uri} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    return content if isinstance(content, dict) else {}


def _get_paths(file: FileInfo, content: Mapping[str, Any], key: str) -> list[str]:
    value = content.get(key, [])
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) for path in paths):
        raise InputError(f"{file.uri}: {key} must be a path or a list of paths.")
    return [path.replace("\\", "/") for path in paths if path not in ("", "~", "null", "None")]


def _is_index(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and value.isdecimal() and len(value) < 10)
