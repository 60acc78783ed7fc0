"""Results as files, and as tables on the terminal."""

import io
import math
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gtpd.errors import InputError, RunError
from gtpd.files import write_atomically, write_csv
from gtpd.state.folder import StateFolder
from gtpd_lab.outcome import Outcome, summarise, write_summary
from gtpd_lab.report.ending import model_sentences
from gtpd_lab.report.words import cautions, comparison_rows, share_rows, site_tables, verdict

REPORT = "report.html"
ROWS_SHOWN = 25
# Away from a terminal, progress is printed at every tenth of the work, and at least this often.
LINE_SECONDS = 30.0
Row = Mapping[str, Any]


def print_table(columns: Iterable[Column], rows: Iterable[Iterable[str]], *, wide: bool = False) -> None:
    """A `wide` table has less padding, and is never folded in a log."""
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=wide)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if wide and not console.is_terminal:
        console.width = 1000
    console.print(table)


def print_rows(rows: Iterable[Row], names: Sequence[str], digits: int = 3) -> None:
    cells = ([format_value(row[name], digits) for name in names] for row in rows)
    print_table([Column(name, overflow="fold") for name in names], cells)


def format_value(value: object, digits: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}" if math.isfinite(value) else "–"
    return "–" if value is None else str(value)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    write_csv(text, rows)
    return text.getvalue()


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    """As CSV, headed by the keys. Without rows there is no file."""
    if rows:
        write_atomically(path, as_csv([rows[0].keys(), *(row.values() for row in rows)]))


def agent_folder(out: Path, agent: int) -> StateFolder:
    return StateFolder(out / "agents" / str(agent))


def write_results(outcome: Outcome, out: Path, others: Sequence[Outcome] = ()) -> None:
    """`others` are the same run under other rules, for the report to compare."""
    write_summary(out / "summary.json", summarise(outcome))
    _write_report(out / REPORT, outcome, others)


def write_merged(outcome: Outcome, path: Path, summary: Path | None = None) -> None:
    # If the value of `--out` is forgotten, it takes the first folder or file, which must not be overwritten.
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out {path}: this exists, and is no report; name a file, such as report.html")
    if summary and (summary.is_dir() or summary.suffix.lower() != ".json"):
        raise InputError(f"--summary {summary}: name a JSON file, such as summary.json")
    _write_report(path, outcome)
    if summary:
        write_summary(summary, summarise(outcome))
    print(verdict(outcome))
    _show_sites(outcome)
    print(f"Report: {path}")


def _write_report(path: Path, outcome: Outcome, others: Sequence[Outcome] = ()) -> None:
    # The plotting library is slow to import, and the agents have no use for it.
    from gtpd_lab.report.page import render

    write_atomically(path, render(outcome, others))


def announce(outcomes: Sequence[Outcome], out: Path) -> None:
    """The first outcome is the one whose results are in `out`."""
    outcome = outcomes[0]
    _show(comparison_rows(outcomes), wide=True)
    _show_sites(outcome)
    if outcome.model_digest:
        model = agent_folder(out, outcome.holders[outcome.model_digest][0]).model
        print(f"Model: {model}")
        if outcome.certificate:
            print(f"Check it: gtpd verify {shlex.quote(str(model))}")
    elif outcome.finished:
        print(f"Models: {out / 'agents' / 'N' / 'model'}")
    print(f"Report: {out / REPORT}")


def _show_sites(outcome: Outcome) -> None:
    for table in site_tables(outcome)[:1]:
        print(table.note)
        _show(table.rows if len(table.rows) <= ROWS_SHOWN else [table.rows[0], table.rows[-1]])
    if outcome.shares:
        rows = share_rows(outcome)
        _show(rows[:ROWS_SHOWN])
        if left_out := len(rows[ROWS_SHOWN:]):
            print(f"The other {left_out} have more; the report lists them.")
    print("\n".join(model_sentences(outcome)), flush=True)
    warn(cautions(outcome))


def _show(rows: Sequence[Sequence[str]], *, wide: bool = False) -> None:
    (first, *others), *body = rows
    print_table([Column(first), *(Column(name, justify="right") for name in others)], body, wide=wide)


def check_finished(outcome: Outcome, out: Path) -> None:
    """A run is meant to survive the loss of some agents. It has failed if it lost half."""
    honest = len(outcome.federation.honest)
    if 2 * len(outcome.finished) <= honest:
        raise RunError(
            f"only {len(outcome.finished)} of {honest} honest agents finished; see the logs in {out}/agents"
        )
