"""What is left when a sweep ends: its files, and a table on the terminal."""

import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gtpd.files import write_atomically, writing
from gtpd_lab.sweep import sheets, words
from gtpd_lab.sweep.findings import LEAD, Findings

SHEETS = {"results.csv": sheets.run_rows, "summary.csv": sheets.cell_rows, "curves.csv": sheets.round_rows}
REPORT = "report.html"
ROWS_SHOWN = 50


def clear_findings(out: Path) -> None:
    """So that an interrupted sweep does not leave an earlier one's results looking like its own."""
    for name in (*SHEETS, REPORT):
        with writing(out / name):
            (out / name).unlink(missing_ok=True)


def write_findings(findings: Findings, out: Path) -> None:
    for name, rows in SHEETS.items():
        write_atomically(out / name, sheets.as_csv(rows(findings)))
    # The plotting library is slow to import, and the workers have no use for it.
    from gtpd_lab.sweep.page import render

    write_atomically(out / REPORT, render(findings))


def announce(findings: Findings, out: Path) -> None:
    keys = findings.sweep.keys
    names = [name for name in words.columns(findings) if name in ("accuracy", LEAD)]
    figures = (Column(words.HEADINGS[name], justify="right", no_wrap=True) for name in names)
    labels = (Column(key, overflow="fold") for key in keys)
    table = Table(*labels, *figures, "", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for finding in findings.cells[:ROWS_SHOWN]:
        table.add_row(
            *(str(finding.cell.labels.get(key, "")) for key in keys),
            *(words.spell(name, finding.figure(name)) for name in names),
            words.note(finding),
        )
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        # A log has no right margin to fold at.
        console.width = 1000
    console.print(table)
    if left_out := len(findings.cells[ROWS_SHOWN:]):
        print(f"{left_out} more cells are in summary.csv.")
    print(words.method(findings), flush=True)
    for caution in words.cautions(findings):
        print(f"warning: {caution}", file=sys.stderr)
    print(f"Results: {out / 'results.csv'}\nReport: {out / REPORT}")
