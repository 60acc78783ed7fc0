"""The `gtpd` command.

Commands that a participant does not need are found by entry point, so this package imports neither the
orchestrator nor the lab. A command's module imports what is slow inside the command: `--help` loads them all.
"""

import io
import sys
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from typing import Annotated

import typer

from gtpd.cli.agent import agent
from gtpd.cli.causal import causal
from gtpd.cli.status import status
from gtpd.cli.tabular import predict, schema
from gtpd.cli.verify import verify
from gtpd.errors import GtpdError


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gtpd {version('gtpd')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train one PyTorch model with no server, among parties who may lie, crash or stall."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.command()(agent)
    app.command(
        "check", help="Try an agent's options, data and network, before the run. It changes nothing."
    )(agent)
    app.command()(status)
    app.command()(schema)
    app.command()(predict)
    app.command()(verify)
    app.add_typer(causal, name="causal")
    for entry in entry_points(group="gtpd.commands"):
        # An image for honest agents leaves the other packages out.
        if find_spec(entry.module.partition(".")[0]):
            app.command(entry.name)(entry.load())
    try:
        app(prog_name="gtpd")
    except GtpdError as error:
        print(f"gtpd: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
