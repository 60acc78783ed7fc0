"""`gtpd simulate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gtpd_lab.cli.run import INTERRUPTED, check_early
from gtpd_orchestrator.cli import Overrides


def simulate(
    run_file: Annotated[Path, typer.Argument(help="The run file.", metavar="RUN.toml")],
    out: Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")] = Path("out"),
    overrides: Overrides = None,
    device: Annotated[
        str, typer.Option(help="Where the models are kept, such as cuda.", metavar="NAME")
    ] = "cpu",
) -> None:
    """Play a run file in one process, with the same rule code: fast, and the same every time."""
    try:
        check_early(run_file, overrides)
        from gtpd_lab.cli.simulating import simulate_once

        simulate_once(run_file, overrides or (), out, device)
    except KeyboardInterrupt:
        print("\ngtpd: stopped; nothing is kept of an unfinished simulation", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
