import threading
import time

import pytest

from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.core.progress import ProgressTask, observe_progress


def test_functions_run_concurrently_and_report_progress():
    barrier, titles = threading.Barrier(2, timeout=30), []

    def report_progress(title):
        barrier.wait()
        ProgressTask(title, 1).end()
        return title

    with observe_progress(lambda progress: titles.append(progress.title)):
        assert run_concurrently(lambda: report_progress("a"), lambda: report_progress("b")) == ("a", "b")
    assert sorted(titles) == ["a", "b"]


@pytest.mark.parametrize("order", [1, -1])
def test_error_is_raised_after_the_other_function_finishes(order):
    finished = []
    with pytest.raises(ZeroDivisionError):
        run_concurrently(*[lambda: 1 / 0, lambda: finished.append(time.sleep(0.05))][::order])
    assert finished
