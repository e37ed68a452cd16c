"""The daily check of a plate reader's log. Deploy the flow, or run `python verify_daily.py DIRECTORY` from cron."""

import sys
from datetime import date, timedelta

from mmr_dist.pipelines import verify_log  # first, as it turns Prefect's analytics off

# isort: split
from prefect import flow


@flow(name="verify-daily")
def verify_daily(directory: str, day: date | None = None, bundle: str = "gate@production") -> dict[str, int]:
    """Verify `directory`/DAY.csv, by default yesterday's, into `directory`/results. Return the verdict counts."""
    day = day or date.today() - timedelta(days=1)
    stem = f"{directory}/results/{day}"
    return verify_log(bundle, f"{directory}/{day}.csv", csv=f"{stem}.csv", report=f"{stem}.html")["counts"]


if __name__ == "__main__":
    print(verify_daily(sys.argv[1]))
