"""What is left when a run ends: its files, and a few lines on the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from gtpd.errors import InputError, RunError
from gtpd.files import write_atomically
from gtpd_lab.outcome import Outcome
from gtpd_lab.report.sites import site_grids
from gtpd_lab.report.words import cautions, comparison_rows, verdict
from gtpd_lab.summary import summarise, write_summary

ROWS_SHOWN = 25


def write_results(outcome: Outcome, out: Path, others: Sequence[Outcome] = ()) -> None:
    """`others` are the same run under other rules, for the report to compare."""
    write_summary(out / "summary.json", summarise(outcome))
    _write_report(out / "report.html", outcome, others)


def write_gathered(outcome: Outcome, path: Path) -> None:
    # `--out` left before the folders would take the first of them, or one of a site's files, for its own.
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out {path}: this exists, and is no report; name a file, such as report.html")
    _write_report(path, outcome)
    print(verdict(outcome))
    _show_sites(outcome)
    print(f"Report: {path}")


def _write_report(path: Path, outcome: Outcome, others: Sequence[Outcome] = ()) -> None:
    # The plotting library is slow to import, and the agents have no use for it.
    from gtpd_lab.report.page import render

    write_atomically(path, render(outcome, others))


def announce(outcomes: Sequence[Outcome], out: Path) -> None:
    """The first outcome is the one whose results are in `out`."""
    _show(comparison_rows(outcomes))
    _show_sites(outcomes[0])
    if outcomes[0].finished:
        print(f"Models: {out / 'agents' / 'N' / 'model'}")
    print(f"Report: {out / 'report.html'}")


def _show_sites(outcome: Outcome) -> None:
    for grid in site_grids(outcome)[:1]:
        print(grid.note)
        _show(grid.rows if len(grid.rows) <= ROWS_SHOWN else [grid.rows[0], grid.rows[-1]])
    for caution in cautions(outcome):
        print(f"warning: {caution}", file=sys.stderr)


def _show(rows: Sequence[Sequence[str]]) -> None:
    table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)


def check_finished(outcome: Outcome, out: Path) -> None:
    """A run is meant to survive the loss of some agents. It has failed if it lost half."""
    honest = len(outcome.federation.honest)
    if 2 * len(outcome.finished) <= honest:
        raise RunError(
            f"only {len(outcome.finished)} of {honest} honest agents finished; see the logs in {out}/agents"
        )
