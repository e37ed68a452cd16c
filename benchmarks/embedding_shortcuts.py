"""Does the embedding classifier learn a plate or a background that occurs with only one class in training?

    python -m benchmarks.embedding_shortcuts DATA BUNDLE [--labels REGEX] [--shortcuts NAME...]

DATA holds views/train and backgrounds. BUNDLE is any make-model bundle on embeddings, and supplies the backbone.
Every validation car gets the plate or the background of another class.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

import mmr_dist
from benchmarks.embeddings import read_boxes
from mmr_dist.data.files import find_images
from mmr_dist.data.images import read_image
from mmr_dist.embedding.augmentation import AUGMENTATIONS, NUISANCE_WEIGHTS, select_augmentations
from mmr_dist.embedding.head import normalize_rows
from mmr_dist.embedding.head_training import HeadSamples, fit_head
from mmr_dist.embedding.runtime import embed_image
from mmr_dist.svm.settings import SvmSettings

CLASS_COUNT, IMAGES_PER_CLASS = 6, 12  # in training, and as many in validation


def add_plate(pixels: np.ndarray, target: int) -> np.ndarray:
    """Paints the class's registration, as large as in a straight front."""
    text = "".join(np.random.default_rng(target).choice(list("ABCDEFHKLNPRSTVXY0123456789"), 7))
    plate = np.full((44, 200, 3), 235, np.uint8)
    cv2.putText(plate, text, (10, 35), cv2.FONT_HERSHEY_DUPLEX, 1.2, (15, 15, 15), 3)
    painted = pixels.copy()
    painted[112:128, 80:144] = cv2.resize(plate, (64, 16), interpolation=cv2.INTER_AREA)
    return painted


def add_background(pixels: np.ndarray, target: int, backgrounds: list[np.ndarray]) -> np.ndarray:
    """Shrinks the crop to three quarters, inside the class's tinted photo."""
    tint = np.random.default_rng(target).uniform(0.3, 1, 3)
    composite = (cv2.resize(backgrounds[target], (224, 160)) * tint).astype(np.uint8)
    composite[20:140, 28:196] = cv2.resize(pixels, (168, 120), interpolation=cv2.INTER_AREA)
    return composite


def measure_shortcut(name: str, add_shortcut, backbone, train: list[np.ndarray], validation: list[np.ndarray]) -> None:
    def embed_crops(crops) -> np.ndarray:
        return normalize_rows(np.concatenate([embed_image(backbone, pixels).pooled for pixels in crops]))

    rng, targets = np.random.default_rng(0), np.arange(CLASS_COUNT).repeat(IMAGES_PER_CLASS)
    decoys = (targets + rng.integers(1, CLASS_COUNT, len(targets))) % CLASS_COUNT
    train = list(map(add_shortcut, train, targets, strict=True))
    originals, queries = embed_crops(train), embed_crops(map(add_shortcut, validation, decoys, strict=True))
    nuisances, cameras = zip(*map(select_augmentations, range(len(train))), strict=True)
    copies = [
        embed_crops(AUGMENTATIONS[key](pixels, rng) for key, pixels in zip(keys, train, strict=True))
        for keys in (nuisances, cameras)
    ]
    augmented = np.concatenate([originals, *copies])
    shifts = np.sqrt([[NUISANCE_WEIGHTS[key]] for key in nuisances], dtype=np.float32) * (copies[0] - originals)
    for title, samples in {
        "without augmentation": HeadSamples(originals, targets, originals[:0]),
        "as trained": HeadSamples(augmented, np.resize(targets, len(augmented)), shifts),
    }.items():
        best = fit_head(samples, CLASS_COUNT, SvmSettings(members=1), 0).score_embeddings(queries)[0].argmax(axis=1)
        print(f"{name}, {title}: top-1 {np.mean(best == targets):.1%}, decoy's class {np.mean(best == decoys):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle")
    parser.add_argument("--labels", default="Hyundai", help="use the first labels that match")
    parser.add_argument("--shortcuts", nargs="+", default=["none", "plate", "background"])
    arguments = parser.parse_args()
    classifier = mmr_dist.load(arguments.bundle).model.classifier
    boxes = read_boxes(arguments.data / "views/train", arguments.labels)
    train, validation = [], []
    for label in sorted({box.label for box in boxes})[:CLASS_COUNT]:
        selected = [box for box in boxes if box.label == label][: 2 * IMAGES_PER_CLASS]
        crops = [classifier.frame.extract_input(read_image(box.path), box.rect) for box in selected]
        train += crops[::2]
        validation += crops[1::2]
    backgrounds = [read_image(path) for path in list(find_images(arguments.data / "backgrounds"))[::40]]
    shortcuts = {
        "none": lambda pixels, _: pixels,
        "plate": add_plate,
        "background": lambda pixels, target: add_background(pixels, target, backgrounds),
    }
    for name in arguments.shortcuts:
        measure_shortcut(name, shortcuts[name], classifier.backbone, train, validation)


if __name__ == "__main__":
    main()
