"""Serving a job as a Prefect deployment."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import available_timezones

from tzlocal import get_localzone_name
lazy from prefect import serve
lazy from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
lazy from prefect.schedules import Cron
lazy from prefect.server.schemas.schedules import CronSchedule
lazy from prefect.types.entrypoint import EntrypointType

from mmr_dist.core.errors import InputError
from mmr_dist.core.settings import suggest_choice
lazy from mmr_dist.pipelines.flows import retrain


def resolve_timezone(name: str | None) -> str:
    """Return the validated IANA time zone `name`, or this machine's if it is None."""
    name = name or get_localzone_name() or "UTC"
    if name not in (known := available_timezones()):
        closest_match = suggest_choice(name, sorted(known))
        hint = closest_match if closest_match.startswith("Did") else "Give an IANA name, such as Europe/London."
        raise InputError(f"There is no time zone '{name}'. {hint}")
    return name


def compute_next_run_time(cron: str, timezone: str) -> datetime:
    """Return the next time of `cron` as Prefect's scheduler computes it, as cron dialects differ."""
    if len(cron.split()) == 5:  # with six fields, libraries disagree on which one is the seconds
        with suppress(ValueError, IndexError):
            return asyncio.run(CronSchedule(cron=cron, timezone=timezone).get_dates(n=1))[0]
    raise InputError(
        f"'{cron}' is not a cron schedule. Give minute, hour, day, month and weekday in quotes, such as \"0 2 * * *\"."
    )


def serve_job(file: Path, name: str, flags: Mapping[str, str | None], cron: str, timezone: str) -> None:
    """Run the job `file` on the `cron` schedule until stopped. A run that would overlap another is cancelled."""
    deployment = retrain.to_deployment(
        name,
        schedule=Cron(cron, timezone=timezone),
        parameters={"job": str(file.absolute()), **flags},
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    serve(deployment, print_starting_message=False)  # type: ignore[arg-type]
