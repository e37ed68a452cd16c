"""A loopback server that stands in for the model hub."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mmr_dist.embedding.checkpoint import compute_checksum
from mmr_dist.embedding.download import PinnedModel
from tests.embedding.factories import HEAD_COUNT, create_tensors, encode_checkpoint

TINY_MODEL = PinnedModel("tests/tiny", "0" * 40, compute_checksum(create_tensors()), 1, HEAD_COUNT)


@dataclass
class HubState:
    content: bytes = field(default_factory=lambda: encode_checkpoint(create_tensors()))
    error_status: int | None = None
    supports_ranges: bool = True
    requests: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # path and headers
    sent_byte_count: int = 0


@contextmanager
def serve_hub(monkeypatch: pytest.MonkeyPatch) -> Iterator[HubState]:
    state = HubState()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            state.requests.append((self.path, dict(self.headers)))
            if state.error_status:
                self.send_error(state.error_status)
                return
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = state.content[first : last + 1] if state.supports_ranges else state.content
            state.sent_byte_count += len(body)
            self.send_response(206 if state.supports_ranges else 200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        try:
            yield state
        finally:
            server.shutdown()
