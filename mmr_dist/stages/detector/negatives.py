"""Sample and mine negative windows on the workers, then select the highest-priority unique ones."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.data.images import convert_to_grey
from mmr_dist.detector.annotated_image import AnnotatedImage
from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.mining import mine_hard_negatives, sample_random_negatives
from mmr_dist.detector.window_config import WindowConfig
from mmr_dist.stages.detector.sources import ScanInput, load_scan_inputs, partition_into_tasks
from mmr_dist.stages.detector.windows import WindowSelection, compute_windows_per_task
from mmr_dist.store.cache import read_entries

# Oversample, because some windows are duplicates and false positives are unevenly distributed over the images.
_RANDOM_OVERSAMPLING, _MINED_OVERSAMPLING = 1.25, 3
_USABLE_WINDOW_FRACTION = 0.25


@dataclass(frozen=True)
class MiningModel:
    cascade: Cascade
    unlabelled_threshold: float  # see `mining.mine_hard_negatives`


@dataclass
class NegativeCollector:
    run: TaskRunner
    config: WindowConfig
    _used_fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))

    def collect_windows(
        self, title: str, seed_tag: str, sources: Sequence[ScanInput], count: int, miner: MiningModel | None = None
    ) -> list[WindowSelection]:
        """Return at most `count` windows not returned before: `miner`'s top false positives, or random windows."""
        quotas = _allocate_quotas(
            sources, self.config, count * (_MINED_OVERSAMPLING if miner else _RANDOM_OVERSAMPLING)
        )
        blocks = list(partition_into_tasks(sources, self.config, quotas / compute_windows_per_task(self.config.window)))
        tasks = [(sources[block], quotas[block], self.config, miner, (self.run.seed, seed_tag)) for block in blocks]
        records = self.run.map(title, extract_negative_windows, tasks)
        keys = list(read_entries(records, "priorities", "fingerprints"))
        priorities, fingerprints = (np.concatenate([k[name] for k in keys]) for name in ("priorities", "fingerprints"))
        task_ends = np.cumsum([len(task_keys["priorities"]) for task_keys in keys])
        masks = np.split(self._select_best_unique(priorities, fingerprints, count), task_ends[:-1])
        return [
            WindowSelection(record, np.flatnonzero(keep), sources[block][0].held_out)
            for record, keep, block in zip(records, masks, blocks, strict=True)
            if keep.any()
        ]

    def _select_best_unique(self, priorities: np.ndarray, fingerprints: np.ndarray, count: int) -> np.ndarray:
        """Return a mask of the `count` highest-priority windows with unused fingerprints, and mark those as used."""
        order = np.argsort(-priorities, kind="stable")
        order = order[np.sort(np.unique(fingerprints[order], return_index=True)[1])]
        selected = order[~np.isin(fingerprints[order], self._used_fingerprints)][:count]
        self._used_fingerprints = np.concatenate([self._used_fingerprints, fingerprints[selected]])
        keep = np.zeros(len(priorities), bool)
        keep[selected] = True
        return keep


def extract_negative_windows(
    sources: Sequence[ScanInput],
    quotas: np.ndarray,
    config: WindowConfig,
    miner: MiningModel | None,
    seed_key: tuple[int, str],
) -> Arrays:
    """Return the windows' feature maps, priorities and fingerprints, in descending priority order."""
    results = []
    for source, quota, loaded in zip(
        sources, quotas.tolist(), load_scan_inputs(sources, config, seed_key), strict=True
    ):
        rng = create_rng(*seed_key, source)
        image = _augment_image(loaded.image.crop_randomly(source.compute_scanned_fraction(config), rng), config, rng)
        if miner:
            negatives = mine_hard_negatives(image, config.window, quota, miner.cascade, miner.unlabelled_threshold)
        else:
            negatives = sample_random_negatives(image, config.window, quota, rng)
        results += [negatives] if negatives else []
    if not results:
        return {"priorities": np.empty(0, np.float32), "fingerprints": np.empty(0, np.uint64)}
    priorities = np.concatenate([negatives.priorities for negatives in results])
    order = np.argsort(-priorities, kind="stable")
    feature_maps = np.concatenate([negatives.feature_maps for negatives in results])[order]
    fingerprints = np.frombuffer(b"".join(hashlib.sha256(window.data).digest()[:8] for window in feature_maps), "<u8")
    return {"feature_maps": feature_maps, "priorities": priorities[order], "fingerprints": fingerprints}


def _augment_image(image: AnnotatedImage, config: WindowConfig, rng: np.random.Generator) -> AnnotatedImage:
    """Apply random scale jitter, greyscale, camera augmentation and mirroring, so that each pass scans new windows."""
    image = replace(image, min_size=image.min_size * config.window.scale_step ** rng.uniform(-0.5, 0.5))
    if rng.random() < config.grey_fraction:
        image = replace(image, pixels=convert_to_grey(image.pixels))
    if config.camera_augmentation:
        image = config.camera_augmentation.augment_image(image, rng)
    return image.flip_horizontally() if config.mirror and rng.random() < 0.5 else image


def _allocate_quotas(sources: Sequence[ScanInput], config: WindowConfig, total: float) -> np.ndarray:
    """Split `total` equally between labelled images and backgrounds if possible, then by each image's window count."""
    windows = np.array([source.estimate_scanned_windows(config) for source in sources])
    background = np.array([source.kind == "background" for source in sources])
    smaller, larger = sorted((background, ~background), key=lambda kind: windows[kind].sum())
    from_smaller = min(total / 2, _USABLE_WINDOW_FRACTION * windows[smaller].sum())
    rates = np.where(
        smaller, from_smaller / max(windows[smaller].sum(), 1), (total - from_smaller) / windows[larger].sum()
    )
    return np.ceil(rates * windows).astype(int)
