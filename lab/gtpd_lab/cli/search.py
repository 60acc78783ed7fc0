"""`gtpd search`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gtpd_lab.cli.run import INTERRUPTED
from gtpd_lab.cli.workers import Workers, prepare_for_workers
from gtpd_orchestrator.cli import Overrides

MAX_SEEDS = 1000


def search(
    run_file: Annotated[Path, typer.Argument(help="A run file with attackers.", metavar="RUN.toml")],
    out: Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")] = Path(
        "out/search"
    ),
    overrides: Overrides = None,
    attack: Annotated[
        list[str] | None, typer.Option(help="Try this one; repeatable. [default: all]", metavar="NAME")
    ] = None,
    searched: Annotated[
        int | None,
        typer.Option(
            min=0, help="Vary the strength of only the N worst attacks. [default: all]", metavar="N"
        ),
    ] = None,
    finalists: Annotated[int, typer.Option(min=1, help="Confirm the N worst attacks.", metavar="N")] = 3,
    seeds: Annotated[
        int, typer.Option(min=1, max=MAX_SEEDS, help="Confirm on N new seeds.", metavar="N")
    ] = 5,
    workers: Workers = None,
) -> None:
    """Find the attack and strength that harm a run most. Run again on the same folder, it resumes."""
    prepare_for_workers()
    try:
        from gtpd.errors import naming
        from gtpd_orchestrator.runfile import load_run

        run = load_run(run_file, overrides or ())
        from gtpd_lab.search import Effort, run_search

        with naming(run_file):
            run_search(run, attack or (), Effort(searched, finalists, seeds), out, workers)
    except KeyboardInterrupt:
        print("\ngtpd: stopped; the same command resumes the search", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
