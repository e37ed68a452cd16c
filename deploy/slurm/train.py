"""Run a job file on Slurm: `python deploy/slurm/train.py job.toml --workers 16 --queue cpu`.

Needs dask-jobqueue. The Python environment and your home directory must be visible on every node.
"""

import argparse
import socket
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

from mmr_dist.pipelines import retrain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--workers", type=int, default=8, help="Slurm jobs of one core each")
    parser.add_argument("--memory", default="4GB", help="for each worker")
    parser.add_argument("--queue")
    parser.add_argument("--walltime", default="02:00:00")
    parser.add_argument("--host", default=socket.gethostname(), help="this machine, as the nodes reach it")
    options = parser.parse_args()

    # Every user of the cluster can reach the scheduler's port, so it takes a certificate made for this run alone.
    security = Security.temporary()
    client_keys = {"cert": security.tls_client_cert, "key": security.tls_client_key}
    with (
        dask.config.set(
            {"distributed.comm.tls.ca-file": security.tls_ca_file, "distributed.comm.tls.client": client_keys}
        ),
        SLURMCluster(
            cores=1,
            memory=options.memory,
            queue=options.queue,
            walltime=options.walltime,
            security=security,
            shared_temp_directory=Path.home(),  # the workers' keys, in files that only you can read
            scheduler_options={"host": options.host, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
    ):
        cluster.scale(jobs=options.workers)
        print(retrain(options.job, scheduler=cluster.scheduler_address).bundle)


if __name__ == "__main__":
    main()
