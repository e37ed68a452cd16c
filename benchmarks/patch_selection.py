"""Does the make-and-model paper's entropy selection help on patch embeddings? Cross-validation on training boxes.

    python -m benchmarks.patch_selection DATA BUNDLE [--labels REGEX]

DATA holds train/boxes.csv. BUNDLE is any make-model bundle on embeddings, and supplies the backbone.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedKFold

import mmr_dist
from benchmarks.embeddings import read_boxes
from mmr_dist.data.images import read_image
from mmr_dist.embedding.head import normalize_rows
from mmr_dist.embedding.head_training import HeadSamples, fit_head
from mmr_dist.embedding.runtime import embed_image
from mmr_dist.make_model.entropy import rank_by_entropy
from mmr_dist.svm.settings import SvmSettings

PATCH_DIMENSIONS = 128
POOLED_IMAGE_COUNT, PAIR_COUNT, SELECTED_COUNT = 12, 16, 128
PATCH_WEIGHT = 0.2  # relative to the pooled embedding's scores, both scaled to unit variance


def match_patches(selected: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Returns (images, selected): the cosine of each selected patch to its nearest patch in each image."""
    return np.array([(patches @ selected.T).max(axis=0) for patches in images])


def select_patches(positives: np.ndarray, negatives: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns one class's patches under each selection rule. The features are those of keypoint selection."""
    sources = positives[:POOLED_IMAGE_COUNT], negatives[: POOLED_IMAGE_COUNT // 2]
    pool = np.concatenate(sources).reshape(-1, PATCH_DIMENSIONS)
    positives, negatives = (rng.choice(images[POOLED_IMAGE_COUNT:], PAIR_COUNT) for images in (positives, negatives))
    binned = np.rint(128 + 127 * (match_patches(pool, positives) - match_patches(pool, negatives))).astype(np.uint8)
    is_positive = np.arange(len(pool)) < POOLED_IMAGE_COUNT * positives.shape[1]
    order = rank_by_entropy(binned, is_positive, rounds=30, bins=500, scale="mean").order
    return {"lowest entropy": pool[order[:SELECTED_COUNT]], "random": pool[rng.permutation(order)[:SELECTED_COUNT]]}


def compare_selections(pooled: np.ndarray, patches: np.ndarray, targets: np.ndarray) -> None:
    """`pooled` is (images, channels), and `patches` is (images, patches, channels)."""
    rng, class_count, is_right = np.random.default_rng(0), targets.max() + 1, defaultdict(list)
    sample = rng.choice(patches.reshape(-1, patches.shape[2]), 20_000).astype(np.float32)
    whitening = PCA(PATCH_DIMENSIONS, whiten=True, random_state=0).fit(sample)
    patches = np.array([normalize_rows(whitening.transform(rows.astype(np.float32))) for rows in patches])
    for train, test in StratifiedKFold(shuffle=True, random_state=0).split(targets, targets):
        head = fit_head(HeadSamples(pooled[train], targets[train], pooled[:0]), class_count, SvmSettings(members=1), 0)
        pooled_scores = head.score_embeddings(pooled[test])[0]
        is_right["pooled embedding"] += list(pooled_scores.argmax(axis=1) == targets[test])
        columns = defaultdict(list)
        for target in range(class_count):
            negatives = patches[rng.permutation(train[targets[train] != target])[:64]]
            for rule, selected in select_patches(patches[train[targets[train] == target]], negatives, rng).items():
                offset = match_patches(selected, negatives).mean()
                columns[rule].append(match_patches(selected, patches[test]).mean(axis=1) - offset)
        for rule, rows in columns.items():
            scores = np.transpose(rows)
            combined = pooled_scores / pooled_scores.std() + PATCH_WEIGHT * scores / scores.std()
            is_right[f"{rule} patches"] += list(scores.argmax(axis=1) == targets[test])
            is_right[f"pooled embedding and {rule} patches"] += list(combined.argmax(axis=1) == targets[test])
    for title, values in is_right.items():
        print(f"{title}: top-1 {np.mean(values):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle")
    parser.add_argument("--labels", default="", help="use only the labels that match")
    arguments = parser.parse_args()
    classifier = mmr_dist.load(arguments.bundle).model.classifier
    boxes = read_boxes(arguments.data / "train", arguments.labels)
    inputs = (classifier.frame.extract_input(read_image(box.path), box.rect) for box in boxes)
    pooled, patches = zip(*(embed_image(classifier.backbone, pixels) for pixels in inputs), strict=True)
    targets = np.unique([box.label for box in boxes], return_inverse=True)[1]
    compare_selections(np.concatenate(pooled), np.array(patches), targets)


if __name__ == "__main__":
    main()
