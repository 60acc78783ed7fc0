"""`gtpd sweep` from end to end: check every run, do those that are missing, and write the results."""

import traceback
from collections.abc import Mapping
from concurrent.futures import Executor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from gtpd.errors import GtpdError, RunError, naming
from gtpd.files import owning, write_atomically
from gtpd_lab.sweep.cells import Sweep, source_of
from gtpd_lab.sweep.findings import Findings
from gtpd_lab.sweep.pool import usable_cores, worker_pool
from gtpd_lab.sweep.progress import counting_runs
from gtpd_lab.sweep.store import read_trial, trial_path
from gtpd_lab.sweep.trial import perform, rehearse
from gtpd_lab.sweep.writing import announce, clear_findings, write_findings
from gtpd_orchestrator.runfile import RunFile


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
        _rehearse_all(pool, missing)
        with owning(out):
            clear_findings(out)
            failed = _perform_all(pool, missing, sweep.file.accuracy_curves) if missing else []
            findings = Findings.gather(sweep, [list(map(read_trial, row)) for row in paths])
            write_findings(findings, out)
    announce(findings, out)
    if failed:
        raise RunError(
            f"{len(failed)} of {len(jobs)} runs failed, among them {jobs[failed[0]].source}; see "
            f"{failed[0].with_suffix('.log')}, then run the command again to retry them"
        )


def _rehearse_all(pool: Executor, jobs: Mapping[Path, Job]) -> None:
    for job, future in [(job, pool.submit(rehearse, job.run)) for job in jobs.values()]:
        try:
            future.result()
        except GtpdError as error:
            raise type(error)(f"{job.source}: {error}") from None
        except BrokenProcessPool:
            raise
        except Exception as error:
            raise RunError(f"{job.source}: failed in its first round:{_trace(error)}") from None


def _perform_all(pool: Executor, jobs: Mapping[Path, Job], accuracy_curves: bool) -> list[Path]:
    """Returns those that raised, each with its traceback beside it. One bad run must not cost the night."""
    futures = {pool.submit(perform, job.run, accuracy_curves, path): path for path, job in jobs.items()}
    failed = []
    with counting_runs(len(jobs)) as count:
        for future in as_completed(futures):
            path, error = futures[future], future.exception()
            # A RunError is a failed write, which the other runs would meet too.
            if isinstance(error, BrokenProcessPool | RunError):
                raise error
            if error:
                write_atomically(path.with_suffix(".log"), f"{jobs[path].source}{_trace(error)}\n")
                failed.append(path)
            count()
    return failed


def _trace(error: BaseException) -> str:
    """The worker's own traceback, which the pool hands over as the cause."""
    return str(error.__cause__ or "".join(traceback.format_exception(error)))
