"""One stage of training: filter responses as tiles on the workers, then boosting, then a cascade."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from mmr_dist.boosting.adaboost import BoostingResult
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.boosting.trees import Trees
from mmr_dist.boosting.working_set import compute_resampling_rounds, sample_working_set
from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.sharded import boost_tiles
from mmr_dist.cluster.sharded_plan import find_single_shard_workers
from mmr_dist.cluster.workers import get_worker_info
from mmr_dist.core.hashing import create_rng
from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.detector.window import Window
from mmr_dist.stages.detector.responses import build_filter_pool, compute_response_tile, read_filter_pool, score_windows
from mmr_dist.stages.detector.windows import (
    WindowSelection,
    compute_windows_per_task,
    count_windows,
    select_training_split,
    select_windows,
    split_into_blocks,
    take_windows,
)
from mmr_dist.store.cache import CacheEntry, read_entries

_BINNING_SAMPLE = 256
_TILE_BYTES, _MAX_WINDOWS_PER_TILE = 48e6, 2500
# Up to this multiple of `working_set`, boosting on all negatives is as fast as resampling them.
_MAX_UNSAMPLED_FACTOR = 2.5
_MIN_FILTERS_PER_TREE = 256
_REJECTION_SLOPE = 0.25
# With confidence-rated leaves, smoothing prevents any single tree from rejecting a window.
_SMOOTHING = {"real": 0.005, "discrete": 1e-4}


@dataclass(frozen=True)
class ResponseTile:
    record: CacheEntry
    count: int
    positive: bool
    held_out: bool


@dataclass(frozen=True)
class StageSamples:
    """The training windows of one stage. If there are too many negatives, `tiles` has only the positives."""

    tiles: list[ResponseTile]
    sampled_negatives: list[WindowSelection]  # the negatives that working sets are drawn from; otherwise empty
    filter_count: int

    def select_training_split(self) -> StageSamples:
        tiles = [tile for tile in self.tiles if not tile.held_out]
        return StageSamples(tiles, select_training_split(self.sampled_negatives), self.filter_count)


@dataclass(frozen=True)
class StageResult:
    cascade: Cascade
    positive_scores: np.ndarray  # decision scores of the training positives

    @property
    def margin(self) -> float:
        """The median decision score of the training positives, at least 0.1."""
        return max(float(np.median(self.positive_scores)), 0.1)


def count_resident_negatives(settings: DetectorSettings, negative_count: int) -> int:
    """Return how many of `negative_count` negatives are in the response matrix at a time."""
    return settings.working_set if 0 < _MAX_UNSAMPLED_FACTOR * settings.working_set < negative_count else negative_count


class StageTrainer:
    """Samples the filter pool and fits its binning once. Each stage uses a prefix of the pool."""

    def __init__(
        self,
        run: TaskRunner,
        settings: DetectorSettings,
        window: Window,
        positives: Sequence[WindowSelection],
        negatives: Sequence[WindowSelection],
    ) -> None:
        self._run, self._settings, self._window = run, settings, window
        sample = take_windows(positives, _BINNING_SAMPLE) + take_windows(negatives, _BINNING_SAMPLE)
        arguments = window, settings.shapes, settings.filters, sample, run.seed
        self._pool = run.call("Sampling filters", build_filter_pool, *arguments)
        self.filters, self._binning = read_filter_pool(self._pool)

    def prepare_samples(
        self, title: str, positives: Sequence[WindowSelection], negatives: Sequence[WindowSelection], filter_count: int
    ) -> StageSamples:
        filter_count, negative_count = min(filter_count, len(self.filters)), count_windows(negatives)
        if count_resident_negatives(self._settings, negative_count) == negative_count:
            return StageSamples(self._compute_tiles(title, positives, negatives, filter_count), [], filter_count)
        by_split = sorted(negatives, key=lambda selection: selection.held_out)  # the order of the tiles
        return StageSamples(self._compute_tiles(title, positives, [], filter_count), by_split, filter_count)

    def train_validation_and_final(self, samples: StageSamples, rounds: int) -> tuple[StageResult, StageResult]:
        """Train without and with the validation split; concurrently if a worker can hold both matrices."""
        train_validation = partial(self.train_stage, "Boosting for validation", samples.select_training_split(), rounds)
        train_final = partial(self.train_stage, "Boosting", samples, rounds)
        sampled_count = self._settings.working_set if samples.sampled_negatives else 0
        shape = samples.filter_count, sum(tile.count for tile in samples.tiles) + sampled_count
        workers, shards = get_worker_info(self._run.client), self._settings.shards or None
        boosting = self._build_boost_settings(samples.filter_count, rounds)
        capable_workers = find_single_shard_workers(shape, boosting, workers, shards)
        if not capable_workers:
            return train_validation(), train_final()
        return run_concurrently(
            partial(train_validation, capable_workers[0]), partial(train_final, capable_workers[-1])
        )

    def train_stage(self, title: str, samples: StageSamples, rounds: int, worker: str | None = None) -> StageResult:
        if samples.sampled_negatives:
            result = self._boost_working_sets(title, samples, rounds, worker)
        else:
            result = self._boost_tiles(title, samples.tiles, samples.filter_count, rounds, worker)
        trees, positive_scores = (
            result.trees,
            result.scores[: sum(tile.count * tile.positive for tile in samples.tiles)],
        )
        # Unseen objects score below the training positives, by a gap that grows with the number of rounds.
        gaps = _REJECTION_SLOPE * max(np.median(positive_scores), 0) * np.arange(rounds) / rounds
        cascade = Cascade(
            self.filters[trees.features.reshape(-1)],
            self._binning.to_raw_thresholds(trees.features, trees.thresholds),
            trees.votes,
            (-self._settings.rejection - gaps).astype(np.float32),
        )
        return StageResult(cascade, positive_scores)

    def _boost_working_sets(self, title: str, samples: StageSamples, rounds: int, worker: str | None) -> BoostingResult:
        """Boost on a weighted sample of the negatives, which is redrawn after the workers have rescored them all."""
        negatives, positive_count = samples.sampled_negatives, sum(tile.count for tile in samples.tiles)
        negative_scores = np.zeros(count_windows(negatives))
        result = BoostingResult(Trees.create_empty(self._settings.depth), np.zeros(positive_count))
        for start, stop in pairwise(compute_resampling_rounds(rounds)):
            segment_title = f"{title}, trees {start + 1} to {stop}"
            rng = create_rng(self._run.seed, "working set", start)
            indices, weights = sample_working_set(negative_scores, self._settings.working_set, rng)
            working_set = select_windows(negatives, indices)
            result = self._boost_tiles(
                segment_title,
                samples.tiles
                + self._compute_tiles(f"{segment_title}: filter responses", [], working_set, samples.filter_count),
                samples.filter_count,
                stop,
                worker,
                np.concatenate([np.full(positive_count, 1 / positive_count), weights]),
                BoostingResult(
                    result.trees, np.concatenate([result.scores[:positive_count], negative_scores[indices]])
                ),
            )
            if stop < rounds:
                blocks = split_into_blocks(negatives, compute_windows_per_task(self._window))
                tasks = [(block, self._pool, result.trees[start:]) for block in blocks]
                records = self._run.map(f"{segment_title}: scoring negatives", score_windows, tasks)
                negative_scores += np.concatenate([arrays["scores"] for arrays in read_entries(records)])
        return result

    def _boost_tiles(
        self,
        title: str,
        tiles: Sequence[ResponseTile],
        filter_count: int,
        rounds: int,
        worker: str | None,
        weights: np.ndarray | None = None,
        start: BoostingResult | None = None,
    ) -> BoostingResult:
        return boost_tiles(
            self._run,
            title,
            [tile.record for tile in tiles],
            np.repeat([tile.positive for tile in tiles], [tile.count for tile in tiles]),
            self._build_boost_settings(filter_count, rounds),
            weights=weights,
            start=start,
            shards=self._settings.shards or None,
            worker=worker,
        )

    def _compute_tiles(
        self, title: str, positives: Sequence[WindowSelection], negatives: Sequence[WindowSelection], filter_count: int
    ) -> list[ResponseTile]:
        """Positives come first. Each tile has one class and one split, so that a model can use a subset of them."""
        max_windows = min(
            int(_TILE_BYTES / filter_count), _MAX_WINDOWS_PER_TILE, compute_windows_per_task(self._window)
        )
        blocks = [
            (block, positive, held_out)
            for positive, selections in ((True, positives), (False, negatives))
            for held_out in (False, True)
            for block in split_into_blocks(
                [selection for selection in selections if selection.held_out == held_out], max_windows
            )
        ]
        tasks = [(block, self._pool, filter_count) for block, *_ in blocks]
        return [
            ResponseTile(record, count_windows(block), *role)
            for record, (block, *role) in zip(self._run.map(title, compute_response_tile, tasks), blocks, strict=True)
        ]

    def _build_boost_settings(self, filter_count: int, rounds: int) -> BoostSettings:
        settings = self._settings
        return BoostSettings(
            rounds=rounds,
            depth=settings.depth,
            leaves=settings.boosting,
            criterion="gini" if settings.boosting == "real" else "error",
            shrinkage=settings.shrinkage,
            smoothing=_SMOOTHING[settings.boosting],
            feature_fraction=min(1, max(settings.filter_fraction, _MIN_FILTERS_PER_TREE / filter_count)),
            search_samples=settings.search_windows,
            max_weight=settings.max_weight,
        )
