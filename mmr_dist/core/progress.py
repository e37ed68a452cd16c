"""Progress counters, reported to the registered callbacks (terminal, Prefect)."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

type ProgressCallback = Callable[[ProgressTask], None]

_callbacks: ContextVar[tuple[ProgressCallback, ...]] = ContextVar("progress_callbacks", default=())


@dataclass(eq=False)
class ProgressTask:
    title: str
    total: int
    done: int = 0
    reused: int = 0  # how many of `done` were cache hits
    seconds: float = 0.0
    ended: bool = False
    is_announced: bool = False  # its start is shown at once, however short it is
    is_message: bool = False  # only the title is shown
    _start_time: float = field(default_factory=time.monotonic)

    def advance(self, count: int = 1, *, reused: bool = False) -> None:
        self.done += count
        self.reused += count if reused else 0
        self.seconds = time.monotonic() - self._start_time
        for callback in _callbacks.get():
            callback(self)

    def end(self) -> None:
        self.ended = True
        self.advance(0)

    @property
    def remaining_seconds(self) -> float | None:
        computed = self.done - self.reused
        return self.seconds / computed * max(0, self.total - self.done) if computed else None


def report_message(text: str) -> None:
    """Show a line of text wherever progress is shown."""
    ProgressTask(text, 0, is_message=True).end()


@contextmanager
def observe_progress(callback: ProgressCallback) -> Iterator[None]:
    """Call `callback` whenever a progress task starts, advances or ends."""
    token = _callbacks.set((*_callbacks.get(), callback))
    try:
        yield
    finally:
        _callbacks.reset(token)
