"""Extracts, lists and loads the labelled crops of ingested images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmr_dist.core.crops import Crop, get_image_rect
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.images import convert_to_grey
from mmr_dist.ingest.image_refs import ImageRef, TrainingSet, load_stored_crops
from mmr_dist.make_model.framing import compute_front_region, extract_front
from mmr_dist.make_model.settings import Proportions


@dataclass(frozen=True)
class FrontExtractor:
    """Extracts one grey crop per box that is not ignored, or the whole image if it has no boxes."""

    hash_tag = "FrontCutter"  # feeds seeds and stored digests: do not change

    around_plates: Proportions | None  # None if the boxes are fronts

    def __call__(self, rgb: np.ndarray, boxes: tuple[Box, ...]) -> list[Crop]:
        grey = convert_to_grey(rgb)
        if not boxes:
            return [extract_front(grey, get_image_rect(grey))]
        rects = [box.rect for box in boxes if not box.ignore]
        return [
            extract_front(grey, compute_front_region(r, self.around_plates) if self.around_plates else r) for r in rects
        ]


@dataclass(frozen=True, slots=True)
class LabelledCrop:
    hash_tag = "Front"  # feeds seeds and stored digests: do not change

    image: ImageRef
    crop_index: int
    label: str
    group: int
    box: Box | None = field(compare=False)  # the annotation, possibly a plate; None for a whole image

    @property
    def region(self) -> Rect:
        """In the original image."""
        return self.image.crop_locations[self.crop_index].region

    @property
    def sample(self) -> Sample:
        """The image's sample with only this crop's box."""
        return replace(self.image.sample, boxes=(self.box,) if self.box else ())


def list_crops(data: TrainingSet) -> list[LabelledCrop]:
    return [
        LabelledCrop(image, crop_index, label, group, box)
        for image, group in zip(data.images, data.groups.tolist(), strict=True)
        for crop_index, (label, box) in enumerate(image.sample.labelled_regions)
    ]


def load_crop_pixels(crops: Sequence[LabelledCrop]) -> list[np.ndarray]:
    stored_crops = load_stored_crops([crop.image for crop in crops])
    return [image_crops[crop.crop_index].pixels for crop, image_crops in zip(crops, stored_crops, strict=True)]
