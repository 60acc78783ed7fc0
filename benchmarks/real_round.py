"""A real round of eight daemons on a complete graph, beside Flower's with eight clients."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.timing import ENVIRONMENT, milliseconds, ratio, row, side, table
from benchmarks.workloads import JOB_VARIABLE, Cost, Job, peak_bytes

WORKERS = 8
# By the number of parameters: the timed rounds, and the turns.
SIZES = {10**5: (100, 3), 10**6: (25, 3), 10**7: (5, 1)}
TASK = Path(__file__).with_name("trivial_task.py")


@contextmanager
def new_job(workers: int, parameters: int, timed_rounds: int) -> Iterator[Job]:
    with TemporaryDirectory() as folder:
        yield Job(folder, workers, parameters, timed_rounds)


def gtpd_run(out: Path, *arguments: str | Path, job: Job | None = None) -> int:
    """The most memory that any agent held, in bytes."""
    command = [sys.executable, "-m", "gtpd", "run", *arguments, "--out", out]
    environment, peak = ENVIRONMENT | {JOB_VARIABLE: json.dumps(job)}, 0
    with (
        (out.parent / "output").open("w+") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):
        while process.poll() is None:
            for path in out.glob("agents/*/pid"):
                with suppress(OSError, ValueError):
                    peak = max(peak, peak_bytes(int(path.read_text())))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if process.returncode:
            output.seek(0)
            raise SystemExit(output.read())
    return peak


def our_cost(job: Job, *settings: str) -> tuple[Cost, int]:
    """Summed over the agents, and the most memory that one held. Strict waiting makes every agent use every
    update."""
    path, out = Path(job.folder, "run.toml"), Path(job.folder, "out")
    path.write_text(
        f"rounds = {job.rounds}\nnetwork.agents = {job.workers}\ntask.factory = '{TASK}:make'\n"
        "training.local_steps = 1\ntiming.wait = 'strict'\n"
    )
    peak = gtpd_run(out, path, *(f"--set={setting}" for setting in settings), job=job)
    return job.cost(job.workers), peak


def run(peers_python: Path) -> None:
    sides = ("gtpd, ms", "Flower, ms", "times less", "Flower with bare numpy, ms", "times less")
    table(f"A real round, {WORKERS} sites", ("parameters", *sides, "MB sent: gtpd", "Flower"))
    peaks: dict[int, list[int]] = {}
    with side(peers_python, "benchmarks.peers.flower") as flower:
        for parameters, (rounds, turns) in SIZES.items():
            ours, same, bare = costs = [], [], []
            for _ in range(turns):
                with new_job(WORKERS, parameters, rounds) as job:
                    cost, peak = our_cost(job)
                    ours.append(cost)
                    peaks.setdefault(parameters, []).append(peak)
                for found in (same, bare):
                    with new_job(WORKERS, parameters, rounds) as job:
                        found.append(Cost(*flower("cost", job, found is bare)))
            own, *peers = ([cost.cpu_seconds for cost in found] for found in costs)
            versus = (cell for peer in peers for cell in (milliseconds(peer), ratio(peer, own)))
            sent = (f"{found[0].bytes / 1e6:.2f}" for found in (ours, same))
            row(f"{parameters:,}", milliseconds(own), *versus, *sent)

    smallest, *larger = SIZES
    table(
        "An agent's memory",
        ("parameters", "peak, MB", "model sizes", "of which training alone takes", "beside it"),
    )
    row(f"{smallest:,}", f"{median(peaks[smallest]) / 1e6:.0f}", "", "", "")
    for parameters in larger:
        size, peak = 4 * (parameters - smallest), median(peaks[parameters])
        sizes = (peak - median(peaks[smallest])) / size
        alone = (_peak_alone(parameters) - _peak_alone(smallest)) / size
        row(f"{parameters:,}", f"{peak / 1e6:.0f}", *(f"{n:.1f}" for n in (sizes, alone, sizes - alone)))


def _peak_alone(parameters: int) -> int:
    with new_job(1, parameters, 1) as job, side(sys.executable, "benchmarks.trivial_task") as process:
        return int(process("train_alone", job))
