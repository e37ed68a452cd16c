"""opencv_traincascade's lists: `info.dat`, with a path, a box count and the boxes on each line, and `bg.txt`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.index import DatasetIndex, get_stem
from mmr_dist.data.records import AnnotationRecord, BoxAnnotation

SUFFIXES = (".dat", ".txt", ".lst", ".info", ".idx")

_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_BACKGROUND_LISTS = ("bg", "neg", "negative", "negatives", "background", "backgrounds")


def read_cascade(index: DatasetIndex, listing: Sequence[FileInfo]) -> list[AnnotationRecord]:
    """Read the box lists in `listing`, and add the images of any `bg.txt` as images without objects."""
    records = [record for file in listing for record in read_list(index, file)]
    for file in index.files if records else ():
        is_background_list = get_stem(file.uri).lower() in _BACKGROUND_LISTS and files.get_suffix(file.uri) in SUFFIXES
        if is_background_list and file not in listing:
            index.add_note(f"The images of {index.get_name(file)} are read as containing no object.")
            records += [replace(record, layout="boxes") for record in read_list(index, file)]
    return records


def read_list(index: DatasetIndex, file: FileInfo) -> list[AnnotationRecord]:
    """Read either kind of list. In a list without box counts, the images are unlabelled."""
    records: list[AnnotationRecord] = []
    for line, text in _iterate_lines(files.read_text(file)):
        name, numbers = _split_line(text)
        image = index.find_image(name, file)
        if image is None and not files.is_image(name) and len(numbers) < 5:
            if not records:
                continue  # a title
            raise InputError(f"{file.uri}, line {line} is not an image path, with or without boxes. Correct it.")
        if not numbers:
            records.append(AnnotationRecord(name, image, "images", file))
        elif numbers[0].is_integer() and len(numbers) == 1 + 4 * numbers[0]:
            boxes = tuple(BoxAnnotation(Rect(*values), "") for values in batched(numbers[1:], 4, strict=True))
            records.append(AnnotationRecord(name, image, "boxes", file, boxes=boxes))
        else:
            reason = (
                f"has the box count {numbers[0]:g} and {len(numbers) - 1} coordinates in {index.get_name(file)}, "
                f"line {line}. Write: path count x y width height"
            )
            records.append(AnnotationRecord(name, image, "boxes", file, skip_reason=reason))
    if any(record.layout == "boxes" for record in records):
        reason = f"has no box count in {index.get_name(file)}. Write 0 if it has no boxes"
        return [
            record if record.layout == "boxes" else replace(record, layout="boxes", skip_reason=reason)
            for record in records
        ]
    return records


def _iterate_lines(text: str) -> Iterator[tuple[int, str]]:
    for line, content in enumerate(text.splitlines(), start=1):
        content = content.strip("\ufeff\x1a").strip()
        if content and (not content.startswith("#") or files.is_image(_split_line(content)[0])):
            yield line, content


def _split_line(text: str) -> tuple[str, list[float]]:
    """Return the path, which may contain spaces, and the numbers that follow it."""
    words = list(re.finditer(r"\S+", text))
    numbers = []
    while len(words) > 1 and _NUMBER.fullmatch(words[-1][0]):
        numbers.append(float(words.pop()[0]))
    return text[: words[-1].end()].strip('"'), numbers[::-1]
