"""The files of one data set: their splits, and the image that an annotation refers to."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from urllib.parse import unquote

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.split_names import SplitName, assign_directory_splits, parse_split_name

IMAGE_DIRECTORY_NAMES = ("images", "JPEGImages", "img", "imgs", "photos")

_EXTERNAL_PATH = re.compile(r"/|[a-z]:/|\.\./", re.IGNORECASE)
_URL_ORIGIN = re.compile(r"[a-z][a-z0-9+.:-]++//[^/]*", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"\A[0-9a-f]{8}(-|__)")  # Label Studio prepends this to a file's name
_ANNOTATION_SUFFIXES = (".xml", ".json", ".txt", ".csv")
_ANNOTATION_DIRECTORY = re.compile(r"annotations?|labels?")
_ROLE_WORDS = re.compile(r"jpegimages|annotations?|labels?|images?|imgs?|photos|xmls?|jsons?")
_DERIVED_DIRECTORY = re.compile(
    r"segmentation|visuali[sz]|panoptic|(?<![a-z])(masks?|vi[sz]|overlays?|previews?|thumb(nail)?s|annotated)(?![a-z])"
)


class DatasetIndex:
    """Lists `root` at most once, and only on demand, as an annotation file may be in a very large directory."""

    def __init__(self, root: str, columns: Mapping[str, str] | None = None, prefer_plates: bool = False) -> None:
        self.root = root
        self.columns = columns or {}
        self.prefer_plates = prefer_plates  # for a table with both box and plate columns
        self.notes: list[str] = []
        self.declared_splits: dict[str, SplitName] = {}  # by URI; overrides directory names
        self.unlabelled_error: InputError | None = None  # raised if no other file has labels
        self._remote_listings: dict[str, dict[str, FileInfo]] = {}

    @cached_property
    def files(self) -> list[FileInfo]:
        return files.list_files(self.root)

    @cached_property
    def images(self) -> list[FileInfo]:
        return [file for file in self.files if files.is_image(file.uri)]

    def get_name(self, file: FileInfo) -> str:
        return files.get_relative_path(file.uri, self.root)

    def format_names(self, listed: Sequence[FileInfo]) -> str:
        return self.get_name(listed[0]) + (f" and {len(listed) - 1:,} more" if len(listed) > 1 else "")

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def get_split(self, file: FileInfo) -> SplitName | None:
        return (
            self.declared_splits.get(file.uri) or self._directory_splits.get(self._get_directory(file), (None, ()))[0]
        )

    def get_directories(self, file: FileInfo) -> tuple[str, ...]:
        """Return the directories between `root` and a listed file, except the one that names its split."""
        return self._directory_splits[self._get_directory(file)][1]

    def get_file(self, uri: str) -> FileInfo | None:
        if not files.is_remote(uri):
            return files.stat_file(uri)
        is_inside = uri.startswith(self.root + "/")
        directory = self.root if is_inside else posixpath.dirname(uri)
        if directory not in self._remote_listings:
            listing = self.files if is_inside else files.list_files(directory)
            self._remote_listings[directory] = {file.uri: file for file in listing}
        return self._remote_listings[directory].get(uri)

    def is_derived(self, image: FileInfo) -> bool:
        """Return whether `image` is in a directory of masks or visualizations."""
        return self._get_directory(image) in self._derived_directories

    def find_images_by_stem(self, stem: str) -> list[FileInfo]:
        return self._images_by_stem.get(normalize_path(stem), [])

    def find_image(self, reference: str, annotation: FileInfo) -> FileInfo | None:
        """Resolve a path, bare name or labelling tool's URL in `annotation` to a file. URLs are never fetched."""
        path = reference.replace("\\", "/")
        if not path or "\0" in path:
            return None
        if files.is_remote(path):
            return self.get_file(files.resolve_uri(path))
        candidates = dict.fromkeys(_list_path_variants(path))
        return next(filter(None, (self._resolve_path(candidate, annotation) for candidate in candidates)), None)

    def find_paired_image(self, annotation: FileInfo, reference: str = "") -> FileInfo | None:
        """Find the image of a per-image `annotation`. Its own name takes priority, as `reference` is often stale."""
        directory = posixpath.dirname(annotation.uri)
        candidates = self._images_by_pairing_key.get(get_pairing_key(annotation.uri)) or [
            image
            for image in self.find_images_by_stem(get_stem(annotation.uri))
            if self._is_in_scope(annotation, image)
        ]

        def rank_image(image: FileInfo) -> tuple[int, ...]:
            names = image.uri.lower().split("/")
            return (
                posixpath.dirname(image.uri) == directory and not _ANNOTATION_DIRECTORY.fullmatch(names[-2]),
                any(name.lower() in names[len(self.root.split("/")) :] for name in IMAGE_DIRECTORY_NAMES),
                len(posixpath.commonpath([image.uri, annotation.uri])),
                len(set(image.uri.split("/")) & set(annotation.uri.split("/"))),
                names[-1] == posixpath.basename(reference.replace("\\", "/")).lower(),
                files.get_suffix(image.uri) != ".png",
            )

        ranked = sorted(candidates, key=rank_image, reverse=True) if len(candidates) > 1 else candidates
        if len(ranked) == 1 or (ranked and rank_image(ranked[0]) != rank_image(ranked[1])):
            return ranked[0]
        return self.find_image(reference or get_stem(annotation.uri), annotation)

    def _resolve_path(self, path: str, annotation: FileInfo) -> FileInfo | None:
        directory = posixpath.dirname(annotation.uri)
        uri = files.resolve_uri(path, directory)
        if exact := self.get_file(uri):
            return exact
        matches = [
            file
            for file in self._match_images(path, uri)
            if self._is_in_scope(annotation, file) or ("/" in path and self.get_name(file) == posixpath.normpath(path))
        ]
        split = self.get_split(annotation) or parse_split_name(get_stem(annotation.uri))
        for is_preferred in (
            lambda file: normalize_path(file.uri) == normalize_path(uri),
            lambda file: self.get_name(file) == posixpath.normpath(path),
            lambda file: file.uri.startswith(directory + "/"),
            lambda file: self.get_split(file) == split,
        ):
            if len(matches) > 1:
                matches = list(filter(is_preferred, matches)) or matches
        if len(matches) > 1:
            raise InputError(
                f"{annotation.uri} names {path}, which could be {self.get_name(matches[0])} or "
                f"{self.get_name(matches[1])}. Give its path relative to that file."
            )
        return matches[0] if matches else self._find_outside_root(path, split)

    def _find_outside_root(self, path: str, split: SplitName | None) -> FileInfo | None:
        """If `root` has only annotations, try the conventional directories beside it, without listing its parent."""
        if self.images or _EXTERNAL_PATH.match(path):
            return None
        directories = [
            f"../{name}/{subdirectory}" for name in IMAGE_DIRECTORY_NAMES for subdirectory in (split or "", "")
        ]
        directories += [".."] if "/" in path else []
        uris = (files.resolve_uri(f"{directory}/{path}", self.root) for directory in directories)
        return next(filter(None, map(files.stat_file, uris)), None)

    def _is_in_scope(self, annotation: FileInfo, image: FileInfo) -> bool:
        """An annotation refers to images below its nearest directory that has any, and never across train and test."""
        directory = self._get_directory(annotation)
        while directory and directory not in self._image_directories:
            directory = directory.rpartition("/")[0]
        splits = {self.get_split(annotation), self.get_split(image)}
        crosses_splits = "test" in splits and bool(splits & {"train", "val"})
        return not crosses_splits and (not directory or self.get_name(image).startswith(directory + "/"))

    def _match_images(self, path: str, uri: str) -> list[FileInfo]:
        """Return the images whose path ends with `path` or, for an external `path`, with its longest suffix."""
        expected = "/" + normalize_path(posixpath.normpath(path)).lstrip("/")
        if not files.is_image(expected):
            named = self.find_images_by_stem(posixpath.basename(expected))
            return [file for file in named if posixpath.splitext(normalize_path(file.uri))[0].endswith(expected)]
        named = self.find_images_by_stem(get_stem(expected))
        if not _EXTERNAL_PATH.match(path):
            return [file for file in named if normalize_path(file.uri).endswith(expected)]
        if uri.startswith(self.root + "/") and path[1] != ":":
            return [file for file in named if normalize_path(file.uri) == normalize_path(uri)]
        if suffix_matches := [file for file in named if expected.endswith("/" + normalize_path(self.get_name(file)))]:
            return [max(suffix_matches, key=lambda file: len(file.uri))]
        parent, name = expected.split("/")[-2:]
        ending = f"/{parent}/{name}" if parent in self._image_directory_names else f"/{name}"
        return [file for file in named if normalize_path(file.uri).endswith(ending)]

    def _get_directory(self, file: FileInfo) -> str:
        return self.get_name(file).rpartition("/")[0]

    @cached_property
    def _directory_splits(self) -> dict[str, tuple[SplitName | None, tuple[str, ...]]]:
        return assign_directory_splits(map(self._get_directory, self.files))

    @cached_property
    def _derived_directories(self) -> set[str]:
        """A directory that contains annotation files is part of the data set's structure, whatever its name."""
        annotations = (file for file in self.files if files.get_suffix(file.uri) in _ANNOTATION_SUFFIXES)
        annotated = {
            path for directory in set(map(self._get_directory, annotations)) for path in _list_ancestors(directory)
        }
        return {
            directory
            for directory in set(map(self._get_directory, self.images))
            if any(
                _DERIVED_DIRECTORY.search(path.lower().rpartition("/")[2])
                or _ANNOTATION_DIRECTORY.fullmatch(posixpath.basename(posixpath.dirname(path)).lower())
                for path in set(_list_ancestors(directory)) - annotated
            )
            and posixpath.basename(directory) not in IMAGE_DIRECTORY_NAMES
        }

    @cached_property
    def _image_directories(self) -> set[str]:
        """The directories with a source image at any depth."""
        directories = set(map(self._get_directory, self.images)) - self._derived_directories
        return {path for directory in directories for path in _list_ancestors(directory)}

    @cached_property
    def _image_directory_names(self) -> set[str]:
        return {normalize_path(posixpath.basename(directory)) for directory in self._image_directories}

    @cached_property
    def _images_by_stem(self) -> dict[str, list[FileInfo]]:
        images = defaultdict(list)
        for image in self.images:
            if not self.is_derived(image):
                images[normalize_path(get_stem(image.uri))].append(image)
        return images

    @cached_property
    def _images_by_pairing_key(self) -> dict[tuple[str, str], list[FileInfo]]:
        images = defaultdict(list)
        for image in self.images:
            if not self.is_derived(image):
                images[get_pairing_key(image.uri)].append(image)
        return images


def get_stem(uri: str) -> str:
    return posixpath.splitext(posixpath.basename(uri))[0]


def get_pairing_key(uri: str) -> tuple[str, str]:
    """Return a key that is equal for `Annotations/x/a.xml` and `JPEGImages/x/a.jpg`, or `label_2` and `image_2`."""
    return _remove_role_words(posixpath.dirname(uri)), normalize_path(get_stem(uri))


def decode_name(name: str) -> str:
    """Undo a labelling tool's percent-encoding and upload prefix in a file name."""
    return _UPLOAD_PREFIX.sub("", unquote(name))


def normalize_path(path: str) -> str:
    """Ignore case, Unicode form and non-breaking spaces, which paths from Windows or macOS do not preserve."""
    return unicodedata.normalize("NFKC", path).casefold()


def is_own_path(reference: str, image: FileInfo) -> bool:
    """Return whether `reference` is a suffix of the image's path, as opposed to a path on another machine."""
    path = normalize_path(posixpath.normpath(reference.replace("\\", "/"))).replace("../", "").lstrip("/")
    image_path = "/" + normalize_path(posixpath.normpath(image.uri))
    return image_path.endswith("/" + path) or posixpath.splitext(image_path)[0].endswith("/" + path)


def describe_missing_image(reference: str) -> str:
    is_url = _URL_ORIGIN.match(reference) and not files.is_remote(reference)
    return "was not found" + (" locally, and downloading URLs is not supported" if is_url else "")


def _list_path_variants(path: str) -> list[str]:
    """Return `path` as written, decoded as a URL, and as a name with and without Label Studio's upload prefix."""
    literal = [] if _URL_ORIGIN.match(path) else [path]
    location, _, query = (path if literal else _URL_ORIGIN.sub("", path, count=1)).partition("?")
    if query.startswith("d="):  # Label Studio's local storage: /data/local-files/?d=PATH
        location = "/" + query[2:].partition("&")[0]
    decoded = unquote(location).replace("\\", "/")
    name = posixpath.basename(decoded)
    variants = [*literal, decoded, *([name, decode_name(name)] if _UPLOAD_PREFIX.match(name) else [])]
    return [variant for variant in variants if variant and "\0" not in variant and "://" not in variant]


@cache
def _remove_role_words(directory: str) -> str:
    return "/".join(filter(None, _ROLE_WORDS.sub("", directory.lower()).split("/")))


def _list_ancestors(directory: str) -> list[str]:
    """Return a relative `directory` and every directory above it."""
    names = directory.split("/")
    return ["/".join(names[: depth + 1]) for depth in range(len(names))]
