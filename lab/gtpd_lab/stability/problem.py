"""What is trained: one number θ, on the loss zθ + μθ²/2 of a sample z. Free of torch."""

import math
from dataclasses import dataclass
from enum import StrEnum

from gtpd.aggregators.catalogue import Pipeline
from gtpd.errors import InputError
from gtpd_lab.stability import bounds

MAX_WORKERS, MAX_SAMPLES, MAX_STEPS = 100, 1000, 10_000
# For C, γ and μ. Within this range no square overflows or vanishes.
SMALLEST, LARGEST = 1e-6, 1e6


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
        """Of the ball that θ is projected on."""
        if self.convexity:
            return self._ball_share * self.extent / self.convexity
        farthest = self.step_size * self.steps * self.extent
        return self._ball_share * farthest if self.method is Method.PROJECTED_SGD else math.inf

    @property
    def _ball_share(self) -> float:
        """Of the distance that data can carry θ. Projected SGD gets a ball small enough to bind."""
        return 0.5 if self.method is Method.PROJECTED_SGD else 1.0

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
