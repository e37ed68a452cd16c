"""`mmr settings`."""

from typing import Annotated

import typer

from mmr_dist.cli.common import print_output
lazy from mmr_dist.core.kinds import get_settings_class


def settings(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="detector, make-model, logo or vehicle.")],
) -> None:
    """List what --set can change, with the defaults and the paper recipe's values."""
    for name, default, paper, description in get_settings_class(kind).list_settings():
        print_output(f"{name}={default}" + (f"  (paper: {paper})" if paper != default else ""))
        print_output(f"    {description}")
