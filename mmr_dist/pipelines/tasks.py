"""How the pipeline's Prefect tasks are defined and called. They are few and coarse, as each costs about 0.2 s."""

from collections.abc import Callable
from typing import Any, cast

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import opaque

from mmr_dist.core.storage_errors import TransientStorageError, translate_storage_errors

_RETRY_DELAYS_SECONDS = [2.0, 10.0, 60.0]


def define_task[**P, R](name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Return a decorator for a task that retries transient storage errors. The feature store does the caching."""

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        return Task(
            translate_storage_errors()(function),
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(_RETRY_DELAYS_SECONDS),
            retry_delay_seconds=_RETRY_DELAYS_SECONDS,
            retry_condition_fn=_is_transient_failure,
        )

    return decorate


def call_task[R](pipeline_task: Task[..., R], *arguments: Any) -> R:
    """Call `pipeline_task`. Prefect records which results it depends on, but does not traverse their contents."""
    return cast(R, pipeline_task(*map(opaque, arguments)))


def run_subtask[R](name: str, function: Callable[[], R]) -> R:
    """Show `function` as a task run inside the current task, which handles its retries."""
    return cast(R, _call_function.with_options(name=name, task_run_name=name)(function))


@task(cache_policy=NO_CACHE, persist_result=False)
def _call_function(function: Callable[[], Any]) -> Any:
    with translate_storage_errors():
        return function()


def _is_transient_failure(_task: Any, _task_run: Any, state: State) -> bool:
    return isinstance(state.data, TransientStorageError)
