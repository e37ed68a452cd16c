"""Child processes that exit with their parent, even if it is killed: they watch a pipe that the parent holds."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import IO

_STOP_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class ManagedSubprocess:
    process: subprocess.Popen[str]
    stderr_file: IO[bytes]

    def send_line(self, line: str) -> None:
        with suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)

    def read_line(self) -> str:
        """Return the next line of the child's stdout, or an empty string once it has exited."""
        assert self.process.stdout
        return self.process.stdout.readline().strip()

    def read_last_error(self) -> str:
        self.stderr_file.seek(0)
        lines = self.stderr_file.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "no error output"

    def stop(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()


@contextmanager
def start_subprocess(module: str, *arguments: str, environment: Mapping[str, str]) -> Iterator[ManagedSubprocess]:
    """Run `python -m module` in a new session, so that only the parent gets SIGINT and controls the shutdown order."""
    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            text=True,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        child = ManagedSubprocess(process, stderr_file)
        try:
            yield child
        finally:
            child.stop()


def get_parent_sentinel() -> int:
    """Return a file descriptor that becomes readable when the parent exits or stops this process."""
    parent = multiprocessing.parent_process()
    return parent.sentinel if parent else sys.stdin.fileno()


def exit_with_parent(shutdown: Callable[[], None] | None = None) -> None:
    """Start a thread that calls `shutdown` and ends this process once its parent is gone."""

    def wait_for_parent() -> None:
        wait([get_parent_sentinel()])
        if shutdown:
            shutdown()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
