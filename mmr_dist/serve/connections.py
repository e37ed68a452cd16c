"""Connection limits, which Uvicorn lacks: a timeout for request headers, and eviction of idle connections."""

import asyncio
import resource
import time
from typing import Any, override

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mmr_dist.serve.limits import ServerLimits


class LimitedHttpProtocol(HttpToolsProtocol):
    """One connection. It is idle while no request is being handled, which includes receiving a request's headers."""

    def __init__(self, limits: ServerLimits, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits = limits
        self._header_timer: asyncio.TimerHandle | None = None
        self.idle_since = time.monotonic()

    @property
    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()
        # Half of the file descriptors stay available for storage, worker processes and the kernel cache.
        file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(self.connections) > min(self._limits.max_connections, file_limit // 2):
            idle = (other for other in self.connections if isinstance(other, LimitedHttpProtocol) and other.is_idle)
            evicted = min(idle, key=lambda connection: connection.idle_since)  # this one, if all others are active
            self.connections.discard(evicted)
            evicted.transport.abort()

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)  # cancels Uvicorn's keep-alive timer
        if self.is_idle:
            self._start_header_timer()

    @override
    def on_headers_complete(self) -> None:
        self._cancel_header_timer()
        super().on_headers_complete()

    @override
    def on_response_complete(self) -> None:
        self.idle_since = time.monotonic()
        super().on_response_complete()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_header_timer()
        super().connection_lost(exc)

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = self.loop.call_later(self._limits.header_seconds, self.transport.abort)

    def _cancel_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None
