"""Numba's options, in one place. Kernels are serial and release the GIL, as Dask and the server own the cores."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from mmr_dist.core.sources import hash_module_sources

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def _use_temporary_cache_directory() -> None:
    """Support a read-only install. Numba would try the home directory, and fail at import if that is read-only too."""
    directory = Path(tempfile.gettempdir(), f"mmr-numba-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077  # the cache is code that will be run
    os.environ["NUMBA_CACHE_DIR"] = str(directory) if is_private else tempfile.mkdtemp(prefix="mmr-numba-")
    numba.core.config.reload_config()


if not os.environ.get("NUMBA_CACHE_DIR") and not os.access(Path(__file__).parent, os.W_OK):
    _use_temporary_cache_directory()


class _SourceKeyedCache(FunctionCache):
    """Numba checks only a kernel's own file, but a kernel also compiles in the functions and constants it imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp(), hash_module_sources(function.__module__)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, source_stamp)


def _compile_function[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    dispatcher._cache = _SourceKeyedCache(function)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, with strict floating point."""
    return _compile_function(function)


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, but sums may be reordered so that they vectorise. One CPU type still gives one result."""
    return _compile_function(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A small helper that is compiled into the kernels that call it."""
    return _compile_function(function, inline="always")
