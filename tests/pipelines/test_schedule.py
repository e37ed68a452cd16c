import os
import re
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest

from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from mmr_dist.pipelines.schedule import compute_next_run_time, resolve_timezone
from tests.helpers import LOGO, MMR, write_data


def test_next_run_time_uses_given_timezone():
    run_time = compute_next_run_time("30 2 * * *", resolve_timezone("Asia/Tokyo"))
    assert (run_time.hour, run_time.minute, run_time.tzinfo) == (2, 30, ZoneInfo("Asia/Tokyo"))


@pytest.mark.parametrize("cron", ["0 25 * * *", "0 2 * *", "0 0 2 * * *", "0 0 30 2 *", "nightly", "0 2 * * 5L"])
def test_invalid_cron_is_rejected(cron):
    with pytest.raises(InputError, match="is not a cron schedule"):
        compute_next_run_time(cron, "UTC")


def test_day_of_month_or_weekday_follows_prefect():
    """Prefect joins the two fields with OR, even when the weekday field starts with `*`."""
    run_time = compute_next_run_time("0 2 1-7 * */7", "UTC")
    assert run_time - datetime.now(UTC) <= timedelta(days=7)
    assert run_time.day <= 7 or run_time.weekday() == 6


def test_misspelled_timezone_gets_suggestion():
    with pytest.raises(InputError, match="Did you mean 'Europe/London'"):
        resolve_timezone("Europe/Londn")


def read_matching_line(server, text):
    return next(line for line in server.stdout if text in line or "failed" in line)


@pytest.mark.slow
def test_scheduled_run_promotes_and_rejects_corrupted_labels(tmp_path):
    data = write_data("logo", tmp_path / "train", each=8)
    write_data("logo", tmp_path / "test", seed=1)
    settings = "".join(f"{name} = {value!r}\n" for name, value in LOGO.items())
    (tmp_path / "job.toml").write_text(
        'kind = "logo"\nname = "badges"\ndata = "train"\ntest = "test"\nworkers = 1\n'
        f"[settings]\n{settings}[promote]\nfloor = 0.7\nmin_objects = 10\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment["PREFECT_HOME"] = str(tmp_path / "prefect")
    command = [MMR, "schedule", "job.toml", "--cron", "* * * * *", "--timezone", "Asia/Tokyo"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            api = re.search(r"http://127.0.0.1:\d+", read_matching_line(server, "Prefect shows"))[0] + "/api"
            password_file = Path(read_matching_line(server, "Its password").split(" is in ")[1].rstrip(".\n"))
            auth = tuple(password_file.read_text().split(":"))
            assert "Promoted to production" in read_matching_line(server, "Published badges:1")
            first, second, _ = sorted(data.iterdir())
            first.rename(data / "aside")
            second.rename(first)
            (data / "aside").rename(second)
            assert "Not promoted" in read_matching_line(server, "Published badges:2")
            (deployment,) = httpx.post(f"{api}/deployments/filter", auth=auth).json()
            descendants = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.send_signal(signal.SIGINT)
    assert not psutil.wait_procs(descendants, timeout=30)[1]
    assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    assert deployment["global_concurrency_limit"]["limit"] == 1
    registry = Registry(tmp_path / "mmr-home")
    assert registry.read_state("badges").aliases == {"production": 1}
    assert [event.action for event in registry.read_history("badges")][:2] == ["promote", "refuse"]
