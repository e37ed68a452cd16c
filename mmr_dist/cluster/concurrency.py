"""Concurrent execution of stages that cannot each occupy all workers."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from mmr_dist.core.trace import join_trace_branch


def run_concurrently[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Call both functions in parallel. An error (but not Ctrl-C) waits for the other, so that its result is cached."""
    first_future: Future[First] = Future()

    def run_first() -> None:
        try:
            first_future.set_result(first())
        except BaseException as error:
            first_future.set_exception(error)

    # The context carries the progress callbacks.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run_first,), daemon=True).start()
    try:
        second_result = second()
    except Exception:
        wait([first_future])
        raise
    first_result = first_future.result()
    join_trace_branch(context)
    return first_result, second_result
