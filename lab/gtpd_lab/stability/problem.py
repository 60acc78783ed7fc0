"""The study's problem: one number θ, trained on the loss zθ + μθ²/2 of a sample z, and the two attacks that
give the theory's lower bounds for GD with SMEA. It imports no torch, so `gtpd --help` may load it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import sqrt
from typing import NamedTuple

from gtpd.aggregators.catalogue import Pipeline
from gtpd.errors import InputError
from gtpd_lab.stability import bounds

MAX_WORKERS, MAX_SAMPLES, MAX_STEPS = 100, 1000, 10_000
# For C, γ and μ. Within this range no square overflows or vanishes.
SMALLEST, LARGEST = 1e-6, 1e6
# So far out that SMEA keeps exactly the honest workers.
FAR_AWAY = 1000.0


class Threat(StrEnum):
    BYZANTINE = "byzantine"
    POISONING = "poisoning"


class Method(StrEnum):
    GD = "gd"
    SGD = "sgd"
    PROJECTED_SGD = "projected-sgd"


@dataclass(frozen=True)
class Problem:
    workers: int
    faulty: int
    samples: int = 10
    steps: int = 100
    step_size: float = 0.1
    lipschitz: float = 1.0
    # μ, which is also L. With 0 the loss is linear, and so merely convex.
    convexity: float = 0.0
    method: Method = Method.GD

    def __post_init__(self) -> None:
        n, f = self.workers, self.faulty
        if 2 * f >= n:
            raise InputError(
                f"--faulty {f}: the faulty must be fewer than half of the {n} workers; "
                f"use at most {(n - 1) // 2}, or more --workers"
            )
        try:
            Pipeline("smea").check(n, f)
        except ValueError as error:
            reason = str(error).partition(" (")[0]
            raise InputError(f"--workers {n}: SMEA {reason}; use fewer, or a smaller --faulty") from None
        if self.step_size * self.convexity > 1:
            raise InputError(
                f"--step-size {self.step_size:g}: the bounds need a step of at most 1/L, and L is "
                f"--convexity {self.convexity:g}; lower one of them"
            )

    @property
    def honest(self) -> int:
        return self.workers - self.faulty

    @property
    def loss(self) -> str:
        return "strongly-convex" if self.convexity else "convex"

    @property
    def extent(self) -> float:
        """The largest |z|. It leaves room for μθ, so that the loss is C-Lipschitz on the ball."""
        return self.lipschitz / (1 + self._ball_share) if self.convexity else self.lipschitz

    @property
    def radius(self) -> float:
        """The radius of the ball that θ is projected on."""
        if self.convexity:
            return self._ball_share * self.extent / self.convexity
        farthest = self.step_size * self.steps * self.extent
        return self._ball_share * farthest if self.method is Method.PROJECTED_SGD else math.inf

    @property
    def _ball_share(self) -> float:
        """The radius over the farthest that data can move θ. Projected SGD's is small enough to bind."""
        return 0.5 if self.method is Method.PROJECTED_SGD else 1.0

    def columns(self) -> dict[str, float]:
        """The CSV columns that say what was trained."""
        names = "workers", "faulty", "samples", "steps", "step_size", "lipschitz", "convexity"
        return {name: getattr(self, name) for name in names}

    def loss_change(self, one: float, other: float) -> float:
        """The most that any sample's loss differs between two models."""
        return self.extent * abs(one - other) + self.convexity * abs(one**2 - other**2) / 2

    def upper_bound(self, threat: Threat) -> float:
        """With SMEA at the server."""
        n, f, m, c = self.workers, self.faulty, self.samples, self.lipschitz
        kappa, mu = bounds.smea_kappa(n, f), self.convexity
        if threat is Threat.POISONING:
            if mu:
                return bounds.poisoning_strongly_convex(n, f, m, convexity=mu, lipschitz=c)
            return bounds.poisoning_convex(n, f, m, step_size=self.step_size, steps=self.steps, lipschitz=c)
        if mu:
            return bounds.byzantine_strongly_convex(n, f, m, kappa=kappa, convexity=mu, lipschitz=c)
        return bounds.byzantine_convex(
            n, f, m, kappa=kappa, step_size=self.step_size, steps=self.steps, lipschitz=c
        )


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
