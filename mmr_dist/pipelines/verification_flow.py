"""The Prefect flow that verifies a day's log."""

import os
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger

from mmr_dist.bundle.references import resolve_bundle
from mmr_dist.bundle.thread_limit import single_threaded_libraries
from mmr_dist.inference.claims import ClaimVerifier
from mmr_dist.pipelines.log_verification import LogVerification
from mmr_dist.pipelines.services import protect_temporary_server

protect_temporary_server()


@flow(name="verify-log", flow_run_name="verify {bundle}", persist_result=False)
def verify_log(
    bundle: str,
    log: str | Path,
    csv: str | Path | None = None,
    report: str | Path | None = None,
    fuse: str | None = None,
    registrations: str | Path | None = None,
    columns: dict[str, str] | None = None,
    workers: int | None = None,
    home: str | None = None,
) -> dict[str, Any]:
    """Do what `mmr verify --batch` does. Return `counts` by verdict, and the `csv` and `report` paths."""
    csv_path, report_path, table_path = (
        None if path is None else os.fspath(path) for path in (csv, report, registrations)
    )
    verifier = ClaimVerifier.from_bundle(resolve_bundle(bundle, home).load(), table_path)
    job = LogVerification(verifier, os.fspath(log), columns, fuse, csv_path, report_path)
    with single_threaded_libraries:  # restores the caller's thread counts
        for _ in job.verify_groups(workers):
            pass
    summary = job.write_outputs()
    get_run_logger().info("%s: %s", verifier.bundle.reference, summary.counts)
    return summary._asdict()
