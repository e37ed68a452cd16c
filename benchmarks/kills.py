"""Kill a worker, the driver or the scheduler at random moments of a run: `python -m benchmarks.kills [KILLS]`.

The same command is run again whenever it stops, and each finished bundle is compared with an undisturbed one.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mmr_dist.pipelines.services import start_prefect_server
from tests.helpers import MMR, assert_same_arrays, build_train_arguments, run_mmr_json, write_data
from tests.pipelines import fault_injection
from tests.separate_cluster import SeparateCluster, get_prefect_environment


def run_with_kills(arguments, cluster, rng, mean_seconds, kills, kill_count):
    """Rerun the command until it succeeds, killing processes at random, and return the bundle's directory."""
    while True:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([MMR, *map(str, arguments)], **pipes) as driver:
            driver.stderr.readline()  # it has started
            target = "worker"
            while target == "worker" and kills.total() < kill_count:
                time.sleep(rng.uniform(0, 2 * mean_seconds))
                if driver.poll() is not None:
                    break
                target = rng.hyperparameters(["worker", "driver", "scheduler"])
                kills[target] += 1
                if target == "worker":
                    cluster.kill_worker(rng.randrange(2))
                    cluster.add_worker()
                elif target == "driver":
                    driver.kill()
                else:
                    cluster.restart()
            output, stderr = driver.communicate()
        if driver.returncode == 0:
            return json.loads(output)["path"]
        if target == "worker" or "Traceback" in stderr:
            raise SystemExit(f"A run failed after a killed {target}:\n{stderr}")


def main(kill_count: int = 30) -> None:
    rng, kills, run_count = random.Random(0), Counter(), 0
    with tempfile.TemporaryDirectory() as directory, start_prefect_server() as wait_for_server:
        root = Path(directory)
        wait_for_server()
        os.environ |= get_prefect_environment()
        data = write_data("vehicle", root / "data", each=10)
        with SeparateCluster(environment=fault_injection.create_environment(root / "task-log")) as cluster:
            options = ["--scheduler", cluster.address, "--set", "detector.shards=2"]
            baseline = run_mmr_json(*build_train_arguments("vehicle", data, root / "calm", *options))
            task_count = len(fault_injection.list_started_tasks(root / "task-log"))
            mean_seconds = sum(stage["seconds"] for stage in baseline["stages"]) / 4
            while kills.total() < kill_count:
                run_count += 1
                arguments = build_train_arguments("vehicle", data, root / f"home {run_count}", *options)
                assert_same_arrays(
                    baseline["path"], run_with_kills(arguments, cluster, rng, mean_seconds, kills, kill_count)
                )
        repeated_count = len(fault_injection.list_started_tasks(root / "task-log")) - (run_count + 1) * task_count
    print(f"Kills: {dict(kills)}. All {run_count} bundles equal the undisturbed one.")
    print(f"A run has {task_count} stored jobs. Jobs begun again: {repeated_count}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
