"""Admission control: token authentication, a concurrency limit, and size and time limits on uploads."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Iterator
from contextlib import asynccontextmanager, contextmanager

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from mmr_dist.serve.limits import ServerLimits

UPLOAD_HINT = (
    "Send one image file, as the body or as the only part of a form (curl -F image=@photo.jpg), "
    "and put options in the query string."
)


def check_token(credentials: str | None, token: str | None) -> None:
    if token is not None and not secrets.compare_digest((credentials or "").encode(), token.encode()):
        raise HTTPException(401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})


class ConcurrencyLimiter:
    """Counts the requests in flight. Only the event loop uses it, so it needs no lock."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.in_flight = capacity, 0

    @contextmanager
    def acquire(self) -> Iterator[None]:
        if self.in_flight >= self.capacity:
            raise HTTPException(503, "The server is busy. Try again shortly.", {"Retry-After": "1"})
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1


async def read_upload(request: Request, limits: ServerLimits) -> bytes:
    """Return the image file's bytes. They are only decoded, never interpreted as a path or URL."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with _limit_upload_time(limits.upload_seconds):
            content = await _read_form_file(request, limits.max_bytes)
    else:
        content = await read_body(request, limits)
    if not content:
        raise HTTPException(400, f"The request holds no image. {UPLOAD_HINT}")
    return content


async def read_body(request: Request, limits: ServerLimits) -> bytes:
    if request.headers.get("content-encoding", "").lower() in ("gzip", "deflate"):
        raise HTTPException(400, "A compressed body is not supported. Send it without Content-Encoding.")
    async with _limit_upload_time(limits.upload_seconds):
        return b"".join([chunk async for chunk in _stream_body(request, limits.max_bytes)])


@asynccontextmanager
async def _limit_upload_time(seconds: float) -> AsyncGenerator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"The upload did not arrive within {seconds:g} seconds.") from None


async def _stream_body(request: Request, max_bytes: int) -> AsyncGenerator[bytes]:
    def check_size(size: int) -> None:
        if size > max_bytes:
            raise HTTPException(413, f"The upload is over the limit of {max_bytes:,} bytes. Send a smaller image.")

    check_size(int(request.headers.get("content-length", 0)))
    received_bytes = 0
    async for chunk in request.stream():
        received_bytes += len(chunk)
        check_size(received_bytes)
        yield chunk


async def _read_form_file(request: Request, max_bytes: int) -> bytes:
    parser = MultiPartParser(request.headers, _stream_body(request, max_bytes), max_files=1, max_fields=0)
    parser.spool_max_size = max_bytes  # never spool uploads to disk
    try:
        form = await parser.parse()
    except MultiPartException as error:
        cause = error.message.partition(".")[0].lower()
        raise HTTPException(400, f"The form cannot be used ({cause}). {UPLOAD_HINT}") from None
    try:
        return b"".join([await part.read() for part in form.values() if isinstance(part, UploadFile)])
    finally:
        await form.close()
