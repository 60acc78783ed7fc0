"""`gtpd run`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gtpd.cli.agent import Device
from gtpd_orchestrator.cli import Overrides

INTERRUPTED = 130


def check_early(run_file: Path, overrides: Overrides) -> None:
    """So that a slip in the file does not wait for numpy and networkx."""
    from gtpd_orchestrator.runfile import load_run

    load_run(run_file, overrides or ())


def run(
    run_file: Annotated[
        Path | None, typer.Argument(help="The run file. Without one, the demo.", metavar="[RUN.toml]")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")] = Path("out"),
    overrides: Overrides = None,
    device: Device = "cpu",
) -> None:
    """Train on this machine, with one process per agent. Run again on the same folder, it resumes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if run_file:
            check_early(run_file, overrides)
        from gtpd.cli.process import prepare_libraries

        prepare_libraries()
        from gtpd_lab.cli.local import run_demo, run_once

        if run_file:
            run_once(run_file, overrides or (), out, device)
        else:
            run_demo(overrides or (), out, device)
    except KeyboardInterrupt:
        print("\ngtpd: stopped; the same command resumes the run", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
