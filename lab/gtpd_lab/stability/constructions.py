"""The two attacks that give the theory's lower bounds, for GD with SMEA on the linear loss."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from gtpd.errors import InputError
from gtpd_lab.stability.problem import Problem, Threat

# So far out that SMEA keeps exactly the honest workers.
FAR_AWAY = 1000.0


class Scenario(NamedTuple):
    """Neighbouring data sets and an attack on them, in units of the largest sample."""

    # For each honest worker, the value of all its samples.
    holdings: tuple[float, ...]
    # What one sample of the first worker becomes in the neighbouring run.
    replacement: float
    # What poisoned workers hold, or Byzantine workers send.
    attack: float
    # What Byzantine workers send once they have noticed the change. Poisoned ones cannot react: None.
    reaction: float | None


class Construction(NamedTuple):
    threat: Threat
    problem: Problem
    scenario: Scenario
    # The stability that the theory predicts, to set beside what a run measures.
    expected: float


def obstacle(threat: Threat, n: int, f: int) -> str | None:
    """Why the construction does not exist for these sizes."""
    if f < 1:
        return "needs at least one faulty worker"
    if threat is Threat.BYZANTINE and 3 * f < n:
        return f"needs n/3 ≤ f < n/2, and {f} is less than a third of {n}"
    if threat is Threat.BYZANTINE and (n - f) % 2:
        return f"splits the honest workers in half, so n − f must be even, and {n} − {f} is odd"
    return None


def construct(threat: Threat, problem: Problem) -> Construction:
    n, f, m, honest = problem.workers, problem.faulty, problem.samples, problem.honest
    if reason := obstacle(threat, n, f):
        other = "" if obstacle(Threat.POISONING, n, f) else ", or add --threat poisoning"
        raise InputError(
            f"--workers {n} --faulty {f}: the {threat} construction {reason}; "
            f"use other sizes, such as --workers 7 --faulty 3{other}"
        )
    if threat is Threat.BYZANTINE:
        attack = 1 + honest / (2 * sqrt(f * (n - 2 * f)))
        scenario = Scenario((1.0, -1.0) * (honest // 2), 0.0, attack, FAR_AWAY)
        share = 1 + sqrt(f / (n - 2 * f)) / 2 + 1 / (honest * m)
    else:
        delta = 1 / (m * (n - 2 * f))
        scenario = Scenario((0.0,) * (n - 2 * f) + (-1.0,) * f, -1.0, 1 - delta, None)
        share = (f * (2 - delta) + 1 / m) / honest
    expected = problem.step_size * problem.lipschitz**2 * problem.steps * share
    return Construction(threat, problem, scenario, expected)


def known_constructions(threats: Sequence[Threat], problems: Sequence[Problem]) -> list[Construction]:
    return [
        construct(threat, problem)
        for problem in problems
        for threat in threats
        if not obstacle(threat, problem.workers, problem.faulty)
    ]
