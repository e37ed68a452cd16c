"""CPU limits. Inference runs one image per core, so BLAS and OpenCV get one thread each."""

import math
import os
from contextlib import suppress
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

_CGROUP_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def count_usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    core_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # no container, or a quota of "max"
        quota, period = map(int, _CGROUP_CPU_QUOTA.read_text().split())
        core_count = min(core_count, math.ceil(quota / period))
    return core_count


def limit_library_threads() -> None:
    threadpool_limits(1)
    cv2.setNumThreads(1)
