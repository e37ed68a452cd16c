"""How training on the cans grows with the negatives, and shrinks with the workers.

python -m benchmarks.detector_scale DATA large | negatives | workers
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import scaling
from benchmarks.detector_common import compute_average_precision, predict_images, print_row, train_with_cli
from benchmarks.measure import run_mmr
from mmr_dist.data.reading import read_dataset

LARGE = {"negatives": 50_000, "filters": 20_000, "rounds": 512}
MANY_NEGATIVES = {"negatives": 500_000, "filters": 4000}


def format_options(settings: dict[str, int], worker_count: int) -> list[object]:
    overrides = (text for name, value in settings.items() for text in ("--set", f"{name}={value}"))
    return ["--label", "cola", "--workers", worker_count, *overrides]


def benchmark_cli(cans: Path, runs: list[dict[str, int]]) -> None:
    print_row("settings", "negatives used", "wall s", "CPU s", "peak GB", "AP")
    test = read_dataset(cans / "test", split="test")
    for settings in runs:
        model, usage = train_with_cli(cans / "train", *format_options(settings, 2))
        used, score = model.manifest.facts["negatives"], compute_average_precision(predict_images(model, test), "cola")
        print_row(settings, used, usage.wall_seconds, usage.cpu_seconds, f"{usage.peak_bytes / 1e9:.2f}", score)


def simulate_worker_counts(cans: Path) -> None:
    """Record a trace on one worker, and replay it."""
    with tempfile.TemporaryDirectory() as home:
        options = "--name", "timed", "--home", home, "--json", *format_options(MANY_NEGATIVES, 1)
        usage = run_mmr("train", "detector", cans / "train", *options)
        print(usage)
        scaling.main([json.loads(usage.stdout)["path"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["large", "negatives", "workers"])
    arguments = parser.parse_args()
    cans = arguments.data / "cans"
    if arguments.part == "workers":
        simulate_worker_counts(cans)
    elif arguments.part == "large":
        benchmark_cli(cans, [LARGE])
    else:
        benchmark_cli(cans, [MANY_NEGATIVES | {"negatives": count} for count in (5000, 50_000, 500_000)])


if __name__ == "__main__":
    main()
