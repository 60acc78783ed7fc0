"""`gtpd sweep`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gtpd_lab.cli.run import INTERRUPTED
from gtpd_lab.cli.workers import Workers, prepare_for_workers
from gtpd_orchestrator.cli import Overrides


def sweep(
    sweep_file: Annotated[Path, typer.Argument(help="The sweep file.", metavar="SWEEP.toml")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results. [default: out/SWEEP]", metavar="DIR")
    ] = None,
    overrides: Overrides = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Run this many seeds, in place of the file's.", metavar="N")
    ] = None,
    workers: Workers = None,
) -> None:
    """Simulate a grid of runs over several seeds. Run again on the same folder, it does only what is new."""
    prepare_for_workers()
    try:
        from gtpd_lab.sweep.cells import load_sweep

        loaded = load_sweep(sweep_file, overrides or (), seeds)
        # Only now, so that a slip in the file does not wait for torch.
        from gtpd_lab.sweep.running import run_sweep

        run_sweep(loaded, out or Path("out", sweep_file.stem), workers)
    except KeyboardInterrupt:
        print("\ngtpd: stopped; the same command resumes the sweep", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
