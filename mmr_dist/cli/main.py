"""The `mmr` command: its subcommands, and the one place where failures become messages and exit codes."""

import gc
import io
import os
import sys
from typing import Annotated, NoReturn, cast

import typer

from mmr_dist import __version__
from mmr_dist.cli.bundles import bundles
from mmr_dist.cli.check import check
from mmr_dist.cli.common import print_diagnostic, print_output
from mmr_dist.cli.demo import demo
from mmr_dist.cli.evaluate import evaluate
from mmr_dist.cli.export import export
from mmr_dist.cli.interrupts import repeat_lost_interrupts
from mmr_dist.cli.predict import predict
from mmr_dist.cli.review import review
from mmr_dist.cli.schedule import schedule
from mmr_dist.cli.serve import serve
from mmr_dist.cli.settings import settings
from mmr_dist.cli.train import train
from mmr_dist.cli.verify import verify
from mmr_dist.core.errors import MmrError
from mmr_dist.core.storage_errors import translate_storage_errors

_COMMANDS = (demo, check, train, predict, verify, review, evaluate, schedule, export, serve, settings)
_TRAINING_LIBRARIES = {"dask", "distributed", "filelock", "jinja2", "prefect", "scipy", "sklearn", "zarr"}

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(bundles, name="bundles")


def _print_version(requested: bool) -> None:
    if requested:
        print_output(f"mmr {__version__}")
        raise typer.Exit


@app.callback()
def apply_global_options(
    context: typer.Context,
    home: Annotated[str | None, typer.Option(metavar="DIR", help="The same as each command's --home.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train, check and serve vehicle recognition models. Start with `mmr demo`."""
    if home:
        defaults = {"home": home}
        context.default_map = dict.fromkeys([command.__name__ for command in _COMMANDS], defaults)
        context.default_map["bundles"] = dict.fromkeys(("list", "show", "promote", "rollback", "prune"), defaults)


def main() -> None:
    # Most objects here are made by imports and live to the end, so frequent collections only cost start-up time.
    gc.set_threshold(100_000, 20, 100)
    repeat_lost_interrupts()
    # A label may lie outside the terminal's encoding.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        with translate_storage_errors():
            app(prog_name="mmr")
    except MmrError as error:
        _exit_with_error(error, str(error), error.exit_code)
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_LIBRARIES:
            raise
        hint = "Install the whole package, with `pip install .` in its source folder."
        _exit_with_error(error, f"This command needs {error.name}, which an inference-only install lacks. {hint}", 1)
    finally:
        gc.freeze()  # or Python walks them all once more as it exits


def _exit_with_error(error: Exception, message: str, exit_code: int) -> NoReturn:
    if os.environ.get("MMR_DEBUG"):
        raise error
    print_diagnostic(f"Error: {message}")
    sys.exit(exit_code)
