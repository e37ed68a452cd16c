"""Time and memory of `mmr train logo` in an empty home. DATA is a directory, or a number of logos to draw."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import run_mmr
from mmr_dist.data.demo.datasets import write_logos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--brands", type=int, default=40, help="of synthetic logos")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = options.data
        if data.isdigit():
            data = write_logos(Path(scratch, "logos"), options.brands, int(data) // options.brands)
        home = Path(scratch, "home")
        usage = run_mmr("train", "logo", data, "--name", "scale", "--workers", options.workers, "--home", home)
        print(usage.stdout, usage, sep="\n")


if __name__ == "__main__":
    main()
