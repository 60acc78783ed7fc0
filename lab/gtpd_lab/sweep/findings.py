"""What a sweep came to: each cell's figures, as means over its seeds with confidence intervals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple, Self

from scipy.special import stdtrit  # type: ignore[import-untyped, unused-ignore]

from gtpd_lab.sweep.cells import Cell, Sweep
from gtpd_lab.sweep.trial import Trial

CONFIDENCE = 0.95
LEAD = "accuracy_lead"


class Estimate(NamedTuple):
    mean: float
    # Half the width of Student's interval. NaN for a single seed.
    margin: float


def estimate(values: Iterable[float]) -> Estimate:
    """One value that is not finite leaves no estimate: to skip it would flatter a rule that blew up."""
    listed = list(values)
    if not listed or not all(map(math.isfinite, listed)):
        return Estimate(math.nan, math.nan)
    if len(listed) == 1:
        return Estimate(listed[0], math.nan)
    quantile = float(stdtrit(len(listed) - 1, (1 + CONFIDENCE) / 2))
    return Estimate(fmean(listed), quantile * stdev(listed) / math.sqrt(len(listed)))


@dataclass(frozen=True, eq=False)
class Finding:
    cell: Cell
    # By seed. A run that failed is absent.
    trials: dict[int, Trial]
    # The trials of the cell that it is compared with.
    rival: dict[int, Trial]

    @property
    def diverged(self) -> int:
        return sum(trial.diverged is not None for trial in self.trials.values())

    @property
    def failed(self) -> int:
        return len(self.cell.runs) - len(self.trials)

    def figure(self, name: str) -> Estimate:
        if name == LEAD:
            # Paired, since one seed gives both cells the same graph, shards and batches.
            return estimate(
                trial.figures["accuracy"] - self.rival[seed].figures["accuracy"]
                for seed, trial in self.trials.items()
                if seed in self.rival
            )
        return estimate(trial.figures[name] for trial in self.trials.values())

    def curve(self, name: str) -> dict[int, Estimate]:
        """It ends where the first seed diverged."""
        curves = [trial.curves[name] for trial in self.trials.values()]
        rounds = sorted(set.intersection(*map(set, curves))) if curves else []
        return {round: estimate(curve[round] for curve in curves) for round in rounds}


@dataclass(frozen=True)
class Findings:
    sweep: Sweep
    cells: list[Finding]

    @classmethod
    def gather(cls, sweep: Sweep, trials: Sequence[Sequence[Trial | None]]) -> Self:
        """`trials` has an entry for each run of each cell."""
        by_labels = {
            repr(cell.labels): {run.seed: trial for run, trial in zip(cell.runs, row, strict=True) if trial}
            for cell, row in zip(sweep.cells, trials, strict=True)
        }
        cells = [
            Finding(cell, by_labels[repr(cell.labels)], by_labels.get(repr(sweep.rival_labels(cell)), {}))
            for cell in sweep.cells
        ]
        return cls(sweep, cells)

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for finding in self.cells for trial in finding.trials.values()]

    @property
    def figure_names(self) -> list[str]:
        return list(self.trials[0].figures) if self.trials else []

    @property
    def curve_names(self) -> list[str]:
        return list(self.trials[0].curves) if self.trials else []
