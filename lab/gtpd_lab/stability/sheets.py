"""Rows of results, as a CSV file and as a table on the terminal."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gtpd.files import write_atomically
from gtpd_lab.stability.problem import Problem
from gtpd_lab.sweep.sheets import as_csv

Row = Mapping[str, Any]


def describe(problem: Problem) -> dict[str, Any]:
    """The columns that say what was trained."""
    names = "workers", "faulty", "samples", "steps", "step_size", "lipschitz", "convexity"
    return {name: getattr(problem, name) for name in names}


def write_sheet(path: Path, rows: Sequence[Row]) -> None:
    write_atomically(path, as_csv([list(rows[0]), *(list(row.values()) for row in rows)]))


def spell(value: object, digits: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}" if math.isfinite(value) else "–"
    return "–" if value is None else str(value)


def show(rows: Sequence[Row], columns: Sequence[str], digits: int = 3) -> None:
    table = Table(*(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(spell(row[name], digits) for name in columns))
    Console(markup=False, highlight=False, emoji=False).print(table)
