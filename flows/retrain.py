"""The entry point that deploy/prefect.yaml names. Add steps of your own here, such as exporting the bundle."""

from pathlib import Path

from mmr_dist.pipelines import retrain  # first, as it turns Prefect's analytics off

# isort: split
from prefect import flow

JOBS = Path(__file__).parent / "jobs"


@flow(name="retrain-job")
def retrain_job(job: str, scheduler: str | None = None) -> str:
    """Train, gate and prune as `job`, a file in flows/jobs, says. Returns the bundle, such as "gate:3"."""
    return retrain(JOBS / job, scheduler=scheduler).bundle
