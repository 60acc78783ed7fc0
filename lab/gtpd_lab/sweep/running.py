"""`gtpd sweep` from end to end: check every run, do those that are missing, and write the results."""

import traceback
from collections.abc import Mapping
from concurrent.futures import Executor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.table import Column

from gtpd.errors import GtpdError, RunError, naming
from gtpd.files import write_atomically
from gtpd_lab.experiments import replacing_results, run_jobs, usable_cores, worker_pool
from gtpd_lab.results import REPORT, as_csv, print_table, warn
from gtpd_lab.sweep.cells import Sweep, source_of
from gtpd_lab.sweep.findings import (
    HEADINGS,
    LEAD,
    Findings,
    cautions,
    cell_rows,
    columns,
    method,
    note,
    round_rows,
    run_rows,
    spell,
)
from gtpd_lab.sweep.trial import dry_run, perform, read_trial, trial_path
from gtpd_orchestrator.runfile import RunFile

SHEETS = {"results.csv": run_rows, "summary.csv": cell_rows, "curves.csv": round_rows}
ROWS_SHOWN = 50


class Job(NamedTuple):
    run: RunFile
    source: str  # for messages


def run_sweep(sweep: Sweep, out: Path, workers: int | None = None) -> None:
    # By path, so that a run which several cells share is done once.
    jobs: dict[Path, Job] = {}
    paths: list[list[Path]] = []
    for cell in sweep.cells:
        paths.append([])
        for run in cell.runs:
            source = source_of(sweep.path, cell.labels | {"seed": run.seed})
            with naming(source):
                paths[-1].append(trial_path(out, run, sweep.file.accuracy_curves))
            jobs.setdefault(paths[-1][-1], Job(run, source))
    missing = {path: job for path, job in jobs.items() if read_trial(path) is None}
    workers = max(1, min(workers or usable_cores(), len(missing)))

    with worker_pool(workers) as pool:
        print(f"{len(jobs)} runs: {len(jobs) - len(missing)} already done, {len(missing)} to do", flush=True)
        _dry_run_all(pool, missing)
        with replacing_results(out, SHEETS):
            failed = _perform_all(pool, missing, sweep.file.accuracy_curves) if missing else []
            findings = Findings.from_trials(sweep, [list(map(read_trial, row)) for row in paths])
            _write_findings(findings, out)
    _print_findings(findings, out)
    if failed:
        raise RunError(
            f"{len(failed)} of {len(jobs)} runs failed, among them {jobs[failed[0]].source}; see "
            f"{failed[0].with_suffix('.log')}, then run the command again to retry them"
        )


def _dry_run_all(pool: Executor, jobs: Mapping[Path, Job]) -> None:
    for job, future in [(job, pool.submit(dry_run, job.run)) for job in jobs.values()]:
        try:
            future.result()
        except GtpdError as error:
            raise type(error)(f"{job.source}: {error}") from None
        except BrokenProcessPool:
            raise
        except Exception as error:
            raise RunError(f"{job.source}: failed in its first round:{_trace(error)}") from None


def _perform_all(pool: Executor, jobs: Mapping[Path, Job], accuracy_curves: bool) -> list[Path]:
    """Returns those that raised, each with its traceback in a log. A failed run does not stop the others."""
    failed = []

    def log_failure(path: Path, error: BaseException) -> None:
        # A RunError is a failed write, which the other runs would meet too.
        if isinstance(error, BrokenProcessPool | RunError):
            raise error
        write_atomically(path.with_suffix(".log"), f"{jobs[path].source}{_trace(error)}\n")
        failed.append(path)

    calls = {path: partial(perform, job.run, accuracy_curves, path) for path, job in jobs.items()}
    run_jobs(pool, calls, log_failure)
    return failed


def _trace(error: BaseException) -> str:
    """The worker's own traceback, which the pool hands over as the cause."""
    return str(error.__cause__ or "".join(traceback.format_exception(error)))


def _write_findings(findings: Findings, out: Path) -> None:
    for name, rows in SHEETS.items():
        write_atomically(out / name, as_csv(rows(findings)))
    # The plotting library is slow to import, and the workers have no use for it.
    from gtpd_lab.sweep.page import render

    write_atomically(out / REPORT, render(findings))


def _print_findings(findings: Findings, out: Path) -> None:
    keys = findings.sweep.keys
    names = [name for name in columns(findings) if name in ("accuracy", LEAD)]
    metrics = (Column(HEADINGS[name], justify="right", no_wrap=True) for name in names)
    labels = (Column(key, overflow="fold") for key in keys)
    rows = (
        [
            *(str(finding.cell.labels.get(key, "")) for key in keys),
            *(spell(name, finding.metric(name)) for name in names),
            note(finding),
        ]
        for finding in findings.cells[:ROWS_SHOWN]
    )
    print_table([*labels, *metrics, Column("")], rows, wide=True)
    if left_out := len(findings.cells[ROWS_SHOWN:]):
        print(f"{left_out} more cells are in summary.csv.")
    print(method(findings), flush=True)
    warn(cautions(findings))
    print(f"Results: {out / 'results.csv'}\nReport: {out / REPORT}")
