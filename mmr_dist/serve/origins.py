"""Host and Origin checks for a server without a token, against DNS rebinding and cross-site requests."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from mmr_dist.core.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class OriginPolicy:
    def __init__(self, bind_host: str, allowed_hosts: Iterable[str] = ()) -> None:
        self._checks_host = is_loopback(bind_host)  # on another interface, the server's names are not known
        self._allowed_hosts = set()
        for name in allowed_hosts:
            hostname = _parse_hostname(name if "//" in name else f"//{name}")
            if not re.fullmatch(r"[a-z0-9_.:-]+", hostname):
                raise InputError(f"--allow-host takes one host name, such as cars.example.com, not {name!r}.")
            self._allowed_hosts.add(hostname)

    async def check_request(self, request: Request) -> None:
        host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
        hostname = _parse_hostname(f"//{host}")
        if self._checks_host and not is_loopback(hostname) and hostname not in self._allowed_hosts:
            raise _create_rejection("Host", host)
        is_same_origin = origin is None or origin.partition("://")[2].lower() == host.lower()
        if origin is not None and not is_same_origin and _parse_hostname(origin) not in self._allowed_hosts:
            raise _create_rejection("Origin", origin)


def _parse_hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _create_rejection(header: str, value: str) -> HTTPException:
    hint = "If that is your proxy, start the server with --allow-host NAME, or with a token."
    return HTTPException(403, f"The {header} header {value[:100]!r} is not allowed. {hint}")
