"""Reports failed runs and rejected promotions through Prefect's notification blocks, which hold the secrets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from prefect import get_run_logger
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from mmr_dist.core.errors import InputError
from mmr_dist.core.progress import report_message
from mmr_dist.core.storage_errors import redact_secrets
from mmr_dist.pipelines.job import Job


@contextmanager
def notify_on_failure(job: Job) -> Iterator[Callable[[str, str], None]]:
    """Notify the job's blocks of any exception. Yield a function that sends them a subject and a body."""
    blocks = [(name, _load_block(name)) for name in job.notify]

    def notify(subject: str, body: str) -> None:
        _send_notifications(blocks, subject, redact_secrets(body))

    try:
        yield notify
    except Exception as error:
        lines = [str(error) or type(error).__name__, *getattr(error, "__notes__", ())]
        notify(f"Training of {job.name} failed", "\n".join(lines))
        raise


def _load_block(name: str) -> NotificationBlock:
    try:
        block = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise InputError(f"notify: the Prefect server has no block '{name}'. `prefect block ls` lists them.") from None
    if not isinstance(block, NotificationBlock):
        raise InputError(f"notify: '{name}' is not a notification block.")
    return block


def _send_notifications(blocks: Sequence[tuple[str, NotificationBlock]], subject: str, body: str) -> None:
    for name, block in blocks:
        try:
            block.notify(body, subject, _sync=True)  # type: ignore[call-arg, unused-coroutine]
        except Exception as error:  # must not replace the run's own outcome
            # Only the error's type is shown, as its text may contain the block's secret URL.
            message = f"Notifying {name} failed with {type(error).__name__}."
            get_run_logger().error(message)
            report_message(message)
