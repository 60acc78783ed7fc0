"""The study and the comparison of rules from end to end: measure, write the files, and say what was found."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gtpd.errors import GtpdError
from gtpd.files import owning, write_atomically, writing
from gtpd.tasks.datasets import load_dataset
from gtpd_lab.stability import page
from gtpd_lab.stability.comparison import RuleComparison
from gtpd_lab.stability.jobs import gather
from gtpd_lab.stability.pairs import FIGURES, measure_pair
from gtpd_lab.stability.replay import CONSTRUCTIONS
from gtpd_lab.stability.sheets import Row, show, write_sheet
from gtpd_lab.stability.study import Study, perform_study
from gtpd_lab.sweep.findings import estimate
from gtpd_lab.sweep.pool import usable_cores, worker_pool
from gtpd_lab.sweep.writing import REPORT
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import RunFile

STUDY_SHEETS = "stability.csv", CONSTRUCTIONS, "kappa.csv"
COMPARISON_SHEETS = "rules.csv", "pairs.csv"


def run_study(study: Study, out: Path, processes: int | None = None) -> None:
    with _measuring(out, STUDY_SHEETS, processes) as pool:
        found = perform_study(study, pool)
        _write(out, dict(zip(STUDY_SHEETS, found, strict=True)), page.render_study(*found))
    print(page.verdict(found.stability))
    above = page.exceeding(found.stability)
    print(f"{len(above)} of {len(found.stability)} measurements exceed their upper bound.")
    print(f"Results: {out / STUDY_SHEETS[0]}\nReport: {out / REPORT}")


def run_comparison(rivals: RuleComparison, out: Path, processes: int | None = None) -> None:
    first = next(iter(rivals.runs.values()))[0]
    cautions = [*lay_out(first).warnings(), *rivals.cautions]
    # Before the processes are forked, so that they share one copy and one download.
    load_dataset(first.task.data, first.task.data_dir)
    jobs = (
        [partial(_pair_rows, rivals.source, rule, run) for run in runs] for rule, runs in rivals.runs.items()
    )
    with _measuring(out, COMPARISON_SHEETS, processes) as pool:
        pairs = gather(pool, *jobs)
        rules = list(map(_summarise, pairs))
        cautions += [
            f"{row['rule']} diverged in {row['diverged']} of {row['pairs']} pairs, so it has no figures"
            for row in rules
            if row["diverged"]
        ]
        sheets = rules, [row for rows in pairs for row in rows]
        report = page.render_comparison(rivals.source, rules, cautions)
        _write(out, dict(zip(COMPARISON_SHEETS, sheets, strict=True)), report)
    show(rules, ("rule", "measured", "measured_ci95", "worst", "gap", "accuracy"))
    for caution in cautions:
        print(f"warning: {caution}", file=sys.stderr)
    print(f"Results: {out / COMPARISON_SHEETS[0]}\nReport: {out / REPORT}")


@contextmanager
def _measuring(out: Path, sheets: Sequence[str], processes: int | None) -> Iterator[Executor]:
    with worker_pool(processes or usable_cores()) as pool, owning(out):
        # So that an interrupted command does not leave an earlier one's results looking like its own.
        for name in (*sheets, REPORT):
            with writing(out / name):
                (out / name).unlink(missing_ok=True)
        yield pool


def _write(out: Path, sheets: Mapping[str, Sequence[Row]], report: str) -> None:
    for name, rows in sheets.items():
        if rows:
            write_sheet(out / name, rows)
    write_atomically(out / REPORT, report)


def _pair_rows(source: str, rule: str, run: RunFile) -> list[Row]:
    try:
        return [{"rule": rule, **measure_pair(run)}]
    except GtpdError as error:
        raise type(error)(f"{source}, with {rule} and seed {run.seed}: {error}") from None


def _summarise(pairs: Sequence[Row]) -> Row:
    diverged = sum(pair["diverged"] for pair in pairs)
    row = {"rule": pairs[0]["rule"], "pairs": len(pairs), "diverged": diverged}
    for name in FIGURES:
        row[name], row[f"{name}_ci95"] = estimate(pair[name] for pair in pairs)
    return row | {"worst": None if diverged else max(pair["measured"] for pair in pairs)}
