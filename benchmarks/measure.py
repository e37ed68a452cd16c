"""Wall time, CPU time and peak memory of a command or a block of code, over all its processes."""

import resource
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MMR = str(Path(sys.executable).with_name("mmr"))


@dataclass
class ResourceUsage:
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0  # summed over the processes; on Linux, pages that they share count once
    driver_peak_bytes: int = 0  # of `run_mmr`'s command, without its subprocesses
    stdout: str = ""

    def __str__(self) -> str:
        return f"{self.wall_seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.peak_bytes / 1e9:.2f} GB"


@contextmanager
def measure_usage(*, this_process: bool = True) -> Iterator[ResourceUsage]:
    """A child's CPU time counts once it has ended, so start and stop any cluster inside the block."""
    usage, stop = ResourceUsage(), threading.Event()
    sampler_cpu = [0.0]
    existing_children = set(psutil.Process().children(recursive=True))

    def sample_memory() -> None:
        while not stop.wait(0.5):
            processes = [
                *set(psutil.Process().children(recursive=True)) - existing_children,
                *[psutil.Process()] * this_process,
            ]
            sizes = {process: _get_memory_bytes(process) for process in processes}
            usage.peak_bytes = max(usage.peak_bytes, sum(sizes.values()))
            driver_bytes = sum(sizes.get(process, 0) for process in psutil.Process().children())
            usage.driver_peak_bytes = max(usage.driver_peak_bytes, driver_bytes)
        sampler_cpu[0] = time.thread_time() * this_process

    sampler = threading.Thread(target=sample_memory)
    started, cpu = time.perf_counter(), _get_cpu_seconds(this_process)
    sampler.start()
    try:
        yield usage
    finally:
        usage.wall_seconds = time.perf_counter() - started
        stop.set()
        sampler.join()
        usage.cpu_seconds = _get_cpu_seconds(this_process) - cpu - sampler_cpu[0]


def run_mmr(*arguments: object, environment: dict[str, str] | None = None) -> ResourceUsage:
    """Run `mmr` to its end. Its progress goes to this process's stderr."""
    with measure_usage(this_process=False) as usage:
        command = [MMR, *map(str, arguments)]
        usage.stdout = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    return usage


def _get_cpu_seconds(this_process: bool) -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return children.ru_utime + children.ru_stime + time.process_time() * this_process


def _get_memory_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory_info = process.memory_full_info()
        return getattr(memory_info, "pss", memory_info.rss)
    return 0
