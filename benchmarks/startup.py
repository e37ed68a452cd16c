"""What starting and stopping Prefect and Dask adds to a run: `python -m benchmarks.startup DATA`."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import run_mmr
from mmr_dist.cluster.local import start_local_cluster
from mmr_dist.pipelines.services import start_prefect_server
from tests.separate_cluster import get_dask_environment, get_prefect_environment

RUN_COUNT = 3


def measure_median_seconds(*arguments: object, environment: dict[str, str] | None = None) -> float:
    return statistics.median(run_mmr(*arguments, environment=environment).wall_seconds for _ in range(RUN_COUNT))


def main(data: Path) -> None:
    print(f"mmr --help: {measure_median_seconds('--help'):.2f} s")
    with tempfile.TemporaryDirectory() as home:
        # With nothing changed, a run does little but start and stop.
        train = ["train", "logo", data / "logos/train", "--name", "logos", "--home", home]
        run_mmr(*train)
        print(f"a run with nothing to do, starting Prefect and Dask: {measure_median_seconds(*train):.1f} s")
        with start_prefect_server() as ready:
            ready()
            running = os.environ | get_prefect_environment()
            print(f"with Prefect running: {measure_median_seconds(*train, environment=running):.1f} s")
            with start_local_cluster() as address:
                running |= get_dask_environment(address)
                time.sleep(3)  # for its workers to load
                seconds = measure_median_seconds(*train, "--scheduler", address, environment=running)
                print(f"with both running: {seconds:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
