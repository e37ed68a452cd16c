"""The format-independent data set: an immutable list of image files with their annotations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from mmr_dist.core.results import Rect

Layout = Literal["classes", "boxes", "crops", "images"]  # "images" has no labels: backgrounds


@dataclass(frozen=True, slots=True)
class Box:
    hash_tag = "Box"  # feeds seeds and stored digests: do not change

    rect: Rect  # pixels of the upright image
    label: str
    make: str | None = None
    ignore: bool = False  # neither a positive, nor a negative, nor part of a score


@dataclass(frozen=True, slots=True)
class Sample:
    """One image file."""

    uri: str  # an absolute path or an s3:// URI
    name: str  # display name, relative to the data set root
    file_version: str  # from the listing; changes whenever the content may have changed
    size: int  # bytes
    label: str | None = None  # of the whole image, in class data
    make: str | None = None
    boxes: tuple[Box, ...] = ()
    crop: Literal["positive", "negative"] | None = None  # the class of a detector's training crop
    group: str | None = None  # samples of one group are always in the same fold
    columns: Mapping[str, str] = field(default_factory=dict)  # the row's other cells, for evaluation slices
    additional_groups: tuple[str, ...] = ()  # the remaining groups, when the rows of one image name several

    @property
    def groups(self) -> tuple[str, ...]:
        return () if self.group is None else (self.group, *self.additional_groups)

    @property
    def labelled_regions(self) -> list[tuple[str, Box | None]]:
        """A classifier's samples: each non-ignored box with its label, or the image's label with no box."""
        if self.boxes or self.label is None:
            return [(box.label, box) for box in self.boxes if not box.ignore]
        return [(self.label, None)]


@dataclass(frozen=True, slots=True)
class SkippedImage:
    name: str
    reason: str


class UnlabelledImage(SkippedImage):
    """A row without a label or box. It is listed, but does not count towards the limit on skipped images."""

    __slots__ = ()


@dataclass(frozen=True)
class Dataset:
    source: str
    layout: Layout
    samples: tuple[Sample, ...]
    skipped: tuple[SkippedImage, ...] = ()
    notes: tuple[str, ...] = ()  # the reader's decisions, shown to the user
    has_test_split: bool = False  # `split="test"` reads different images than `split="train"`
    boxes_are_plates: bool = False  # the boxes come from a CSV's plate columns
