"""Runs the constructions."""

from collections.abc import Sequence
from pathlib import Path

from gtpd.files import owning
from gtpd_lab.stability.constructions import Construction
from gtpd_lab.stability.coupling import stabilities
from gtpd_lab.stability.sheets import Row, describe, show, write_sheet

CONSTRUCTIONS = "constructions.csv"


def replay(construction: Construction) -> Row:
    threat, problem, scenario, expected = construction
    [measured] = stabilities(problem, scenario, [None])
    figures = {"measured": measured, "expected": expected, "upper_bound": problem.upper_bound(threat)}
    return {"threat": threat, **describe(problem), **figures}


def run_constructions(constructions: Sequence[Construction], out: Path) -> None:
    with owning(out):
        rows = list(map(replay, constructions))
        write_sheet(out / CONSTRUCTIONS, rows)
    show(rows, ("threat", "workers", "faulty", "measured", "expected", "upper_bound"), digits=8)
    print(f"Results: {out / CONSTRUCTIONS}")
