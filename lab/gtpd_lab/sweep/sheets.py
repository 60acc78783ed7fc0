"""The findings as CSV: a row for each run, for each cell, and for each recorded round."""

import io
from collections.abc import Iterable, Iterator

from gtpd.spreadsheets import write_csv
from gtpd_lab.sweep.findings import LEAD, Findings

Row = list[object]


def as_csv(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    write_csv(text, rows)
    return text.getvalue()


def run_rows(findings: Findings) -> Iterator[Row]:
    keys, names = findings.sweep.keys, findings.figure_names
    yield [*keys, "seed", "status", "diverged_round", *names]
    for finding in findings.cells:
        for run in finding.cell.runs:
            start = [*map(finding.cell.labels.get, keys), run.seed]
            if trial := finding.trials.get(run.seed):
                status = "diverged" if trial.diverged else "finished"
                yield [*start, status, trial.diverged, *map(trial.figures.get, names)]
            else:
                yield [*start, "failed", None, *(None for _ in names)]


def cell_rows(findings: Findings) -> Iterator[Row]:
    keys, names = findings.sweep.keys, findings.figure_names
    if findings.sweep.file.versus:
        names = [*names[:1], LEAD, *names[1:]]
    yield [*keys, "seeds", "diverged", "failed", *(name + end for name in names for end in ("", "_ci95"))]
    for finding in findings.cells:
        counts = len(finding.cell.runs), finding.diverged, finding.failed
        estimates = (number for name in names for number in finding.figure(name))
        yield [*map(finding.cell.labels.get, keys), *counts, *estimates]


def round_rows(findings: Findings) -> Iterator[Row]:
    keys, names = findings.sweep.keys, findings.curve_names
    yield [*keys, "seed", "round", *names]
    for finding in findings.cells:
        for seed, trial in finding.trials.items():
            for round in trial.curves["loss"]:
                values = (trial.curves[name].get(round) for name in names)
                yield [*map(finding.cell.labels.get, keys), seed, round, *values]
