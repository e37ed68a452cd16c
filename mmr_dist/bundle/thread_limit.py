"""Limit BLAS and OpenCV to one thread while a prediction runs. Its operations are too small to gain from more."""

import threading
from collections.abc import Callable
from functools import cached_property

lazy import cv2
lazy from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


class _SingleThreadLimit:
    """A reentrant, thread-safe context manager.

    Both settings are process-wide, so the first caller to enter saves them and the last to exit restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._saved: list[tuple[Callable[[int], object], int]] = []

    @cached_property
    def _blas_libraries(self) -> list[LibController]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                settings = [(cv2.setNumThreads, cv2.getNumThreads())]
                settings += [(library.set_num_threads, library.num_threads) for library in self._blas_libraries]
                self._saved = [(setter, count) for setter, count in settings if count > 1]
                self._apply([(setter, 1) for setter, _ in self._saved])
            self._depth += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._apply(self._saved)

    @staticmethod
    def _apply(settings: list[tuple[Callable[[int], object], int]]) -> None:
        for setter, count in settings:
            setter(count)
        if settings:  # threadpoolctl would otherwise ignore the restore if another thread exits last
            OpenBLASController.clear_controlling_thread()


single_threaded_libraries = _SingleThreadLimit()
