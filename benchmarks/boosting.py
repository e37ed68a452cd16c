"""A round of stumps, beside LightGBM, XGBoost and scikit-learn: python -m benchmarks.boosting DATA

All get the same uint8 matrix and one thread. The peers' set-up is timed apart; all of the engine's work is counted.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import sklearn
import xgboost
from sklearn.ensemble import AdaBoostClassifier
from threadpoolctl import threadpool_limits

from benchmarks.boosting_data import CarWindows
from mmr_dist.boosting.adaboost import Booster, boost
from mmr_dist.boosting.search import LocalSearcher
from mmr_dist.boosting.settings import BoostSettings

FILTERS, NEGATIVES, ROUNDS = 10_000, 20_000, 128
# A peer reads the whole matrix in every round, so a few rounds are enough to time the slow ones.
FEW_ROUNDS = 8


class Timing(NamedTuple):
    name: str
    setup_seconds: float
    rounds: int
    seconds: float  # for all the rounds


def time_call(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def repeat_timing(step: Callable[[], Any], rounds: int) -> float:
    return time_call(lambda: [step() for _ in range(rounds)])[1]


def time_engine(binned: np.ndarray, labels: np.ndarray) -> Timing:
    settings, searcher = BoostSettings(rounds=ROUNDS), LocalSearcher(binned)
    boost(binned[:16], labels, settings)  # loads the kernels
    seconds = repeat_timing(Booster(searcher, labels, settings).run_round, ROUNDS)
    return Timing(
        f"mmr_dist, reading {searcher.values_read / binned.size / ROUNDS:.1%} of the cells", 0, ROUNDS, seconds
    )


def time_lightgbm(binned: np.ndarray, labels: np.ndarray) -> Timing:
    """With float or quantised gradients, whichever is faster over a few rounds."""
    common = {"objective": "binary", "num_leaves": 2, "max_depth": 1, "num_threads": 1, "verbose": -1}
    common |= {"force_col_wise": True, "enable_bundle": False, "bin_construct_sample_cnt": 5000}
    data, setup_seconds = time_call(lightgbm.Dataset(binned.T, labels, params=common).construct)
    variants = {"float": common, "quantised": common | {"use_quantized_grad": True}}
    best = min(variants, key=lambda name: repeat_timing(lightgbm.Booster(variants[name], data).update, FEW_ROUNDS))
    seconds = repeat_timing(lightgbm.Booster(variants[best], data).update, ROUNDS)
    return Timing(f"LightGBM {lightgbm.__version__}, {best} gradients", setup_seconds, ROUNDS, seconds)


def time_xgboost(binned: np.ndarray, labels: np.ndarray) -> Timing:
    data, setup_seconds = time_call(lambda: xgboost.QuantileDMatrix(np.ascontiguousarray(binned.T), labels, nthread=1))
    options = {"objective": "binary:logistic", "max_depth": 1, "tree_method": "hist", "nthread": 1}
    step = partial(xgboost.Booster(options, [data]).update, data, 0)
    setup_seconds += repeat_timing(step, 1)  # the first round builds an index
    return Timing(f"XGBoost {xgboost.__version__}, hist", setup_seconds, FEW_ROUNDS, repeat_timing(step, FEW_ROUNDS))


def time_scikit_learn(binned: np.ndarray, labels: np.ndarray) -> Timing:
    data, setup_seconds = time_call(lambda: binned.astype(np.float32).T)
    seconds = repeat_timing(lambda: AdaBoostClassifier(n_estimators=1).fit(data, labels), 1)
    return Timing(f"scikit-learn {sklearn.__version__} AdaBoost", setup_seconds, 1, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory that holds cars/train/positives and backgrounds")
    windows = CarWindows(parser.parse_args().data, FILTERS)
    for kind, make in (("random", windows.random), ("mined", windows.mined)):
        binned, labels = make(NEGATIVES)
        print(f"\n{len(binned):,} filters x {len(labels):,} windows, {kind} negatives")
        print(f"{'':44} set-up, CPU s  rounds  CPU ms a round  times ours")
        ours = None
        for measure in (time_engine, time_lightgbm, time_xgboost, time_scikit_learn):
            name, setup_seconds, rounds, seconds = measure(binned, labels)
            each = seconds / rounds
            ours = ours or each
            print(f"{name:44} {setup_seconds:13.1f} {rounds:7} {each * 1000:15.1f} {each / ours:11.1f}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
