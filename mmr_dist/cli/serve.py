"""`mmr serve`."""

import logging
from typing import Annotated

import typer

from mmr_dist.cli.common import BundleArgument, HomeOption, print_diagnostic
from mmr_dist.serve.limits import ServerLimits
lazy from mmr_dist.inference.cpu import count_usable_cores, limit_library_threads
lazy from mmr_dist.serve.app import create_app
lazy from mmr_dist.serve.origins import OriginPolicy
lazy from mmr_dist.serve.reloader import ModelReloader, log
lazy from mmr_dist.serve.server import check_access, create_listener, create_server, get_url


def serve(
    bundle: BundleArgument,
    host: Annotated[str, typer.Option(metavar="H", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="MMR_TOKEN", help="Callers must send 'Authorization: Bearer TOKEN'.")
    ] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Let anyone who reaches the host call it.")] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Without a token, also accept this Host and Origin, such as a proxy's name."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Images processed concurrently. Default: one per core.")
    ] = None,
    queue: Annotated[
        int, typer.Option(min=0, metavar="N", help="Requests that may wait. More get 503.")
    ] = ServerLimits.queue,
    max_bytes: Annotated[int, typer.Option(min=1, metavar="N", help="The largest upload.")] = ServerLimits.max_bytes,
    max_pixels: Annotated[int, typer.Option(min=1, metavar="N", help="The largest image.")] = ServerLimits.max_pixels,
    poll: Annotated[
        float, typer.Option(min=0.05, max=86400, metavar="SECONDS", help="The alias polling interval.")
    ] = 1,
    home: HomeOption = None,
) -> None:
    """Serve predictions over HTTP, and reload the model when its alias moves."""
    check_access(host, token, no_token)
    origin_policy = OriginPolicy(host, allow_host or ())
    reloader = ModelReloader(bundle, home)
    limit_library_threads()
    limits = ServerLimits(workers or count_usable_cores(), queue, max_bytes, max_pixels)
    server = create_server(create_app(reloader, limits, origin_policy, token, poll), limits)
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    with create_listener(host, port) as listener:
        print_diagnostic(f"Serving {reloader.bundle.reference} at {get_url(listener)} (Ctrl-C stops it)")
        server.run([listener])


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(record.getMessage())
