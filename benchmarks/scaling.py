"""How one agent's cost grows with the model, its neighbours and the network."""

import resource
import sys
from pathlib import Path

from benchmarks import simulated_round
from benchmarks.real_round import new_job, our_cost
from benchmarks.timing import milliseconds, row, side, table
from benchmarks.workloads import Job

# Agents, neighbours, parameters and timed rounds.
REAL = [
    (10, 2, 10**5, 60),
    (10, 2, 10**6, 20),
    (3, 2, 10**7, 10),
    (10, 4, 10**6, 10),
    (10, 8, 10**6, 10),
    (10, 2, 10**4, 100),
    (64, 2, 10**4, 40),
    (256, 2, 10**4, 20),
]
MORE_SITES = [(8, "gt-pd-c"), (16, "gt-pd-c"), (32, "gt-pd-c"), (32, "gt-pd-a", "network.degree=8")]
MORE_SITES_PARAMETERS = 10**6
COSTS = ("CPU per round, ms", "MB sent per round", "peak memory, MB")
SIMULATED = {20: 100, 100: 40, 1000: 10}


def simulated(agents: int, rounds: int, mnist: str) -> tuple[float, int]:
    """A round's CPU seconds, and the process's peak kilobytes."""
    network = (f"network.agents={agents}", "network.degree=8", f"byzantine.count={agents // 10}")
    task = ("byzantine.attack=alie", "task.data=mnist", f"task.data_dir={mnist}")
    return simulated_round.seconds(rounds, *network, *task), resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss


def more_sites() -> None:
    table(f"One real agent, with {MORE_SITES_PARAMETERS:,} parameters", ("sites", "rule", *COSTS))
    for agents, rule, *graph in MORE_SITES:
        with new_job(agents, MORE_SITES_PARAMETERS, 10) as job:
            row(agents, f"`{rule}`", *_per_agent(job, f"rule.name={rule}", *graph))


def _per_agent(job: Job, *settings: str) -> tuple[str, ...]:
    cost, memory = our_cost(job, *settings)
    agents = job.workers
    return (
        milliseconds([cost.cpu_seconds / agents]),
        f"{cost.bytes / agents / 1e6:.2f}",
        f"{memory / 1e6:,.0f}",
    )


def run(mnist: Path) -> None:
    table("One real agent of `gt-pd-a`", ("agents", "neighbours", "d", *COSTS))
    for agents, neighbours, parameters, rounds in REAL:
        graph = [f"network.degree={neighbours}" if neighbours > 2 else "network.topology=ring"]
        with new_job(agents, parameters, rounds) as job:
            row(agents, neighbours, f"{parameters:,}", *_per_agent(job, "rule.name=gt-pd-a", *graph))

    table("A simulated round of `gt-pd-a`", ("agents", "CPU, ms", "per agent, ms", "peak memory, MB"))
    for agents, rounds in SIMULATED.items():
        with side(sys.executable, __name__) as process:
            seconds, kilobytes = process("simulated", agents, rounds, str(mnist))
        row(
            f"{agents:,}",
            milliseconds([seconds]),
            milliseconds([seconds / agents]),
            f"{kilobytes / 1000:,.0f}",
        )
