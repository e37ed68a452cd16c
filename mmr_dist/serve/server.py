"""The listening socket and the Uvicorn server. A non-loopback host requires a token or --no-token."""

import socket
from functools import partial
from typing import Any, cast

import uvicorn
from fastapi import FastAPI

from mmr_dist.core.errors import InputError
from mmr_dist.serve.connections import LimitedHttpProtocol
from mmr_dist.serve.limits import ServerLimits
from mmr_dist.serve.origins import is_loopback

SHUTDOWN_SECONDS = 20  # for requests in flight; shorter than the grace periods of Kubernetes and systemd


def check_access(host: str, token: str | None, no_token: bool) -> None:
    if token is not None and no_token:
        raise InputError("--no-token was given together with a token (--token or MMR_TOKEN). Leave one out.")
    if token is not None and not (token.isascii() and token.isprintable() and token and " " not in token):
        raise InputError("The token must be ASCII letters, digits or punctuation. Try `openssl rand -hex 24`.")
    if token is None and not no_token and not is_loopback(host):
        raise InputError(
            f"Serving on {host or 'every address'} lets other machines call the model, so it needs a token. "
            "Set MMR_TOKEN, or add --no-token if something in front of it checks callers."
        )


def create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {error.strerror.partition(' (')[0] if error.strerror else error}. "
            "Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms delayed ACK before the body
    return listener


def get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI, limits: ServerLimits) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=cast(Any, partial(LimitedHttpProtocol, limits)),
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than a proxy's usual 60 s, which would otherwise meet closed connections
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)
