"""The server's resource limits, which together bound its memory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServerLimits:
    workers: int
    queue: int = 64  # requests that may be uploading or waiting, besides one for each worker
    max_bytes: int = 20_000_000
    max_pixels: int = 50_000_000
    upload_seconds: float = 30.0
    header_seconds: float = 10.0  # from a new connection or a request's first byte to the end of its headers
    max_connections: int = 4096  # also at most half of the open-file limit
