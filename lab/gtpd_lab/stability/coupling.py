"""Two runs that share their draws, on data that differ in one honest sample."""

from collections.abc import Sequence

import numpy as np

from gtpd_lab.stability.constructions import Scenario
from gtpd_lab.stability.descent import Draws, Forger, Reals, descend
from gtpd_lab.stability.problem import Problem

# A smaller change in a slope, as a share of the largest sample, may be the rounding of a mean.
NOTICEABLE = 1e-12


def stabilities(problem: Problem, scenario: Scenario, runs: Sequence[Draws | None]) -> list[float]:
    """For each run's draws, the largest change in any sample's final loss."""
    final = original_path(problem, scenario)[-1]
    return [problem.loss_change(final, neighbouring_path(problem, scenario, draws)[-1]) for draws in runs]


def original_path(problem: Problem, scenario: Scenario) -> list[float]:
    """Each worker's samples are all alike here, so every choice of draws gives this same run."""
    return descend(problem, _data(problem, scenario), _forger(problem, scenario), None)


def neighbouring_path(problem: Problem, scenario: Scenario, draws: Draws | None) -> list[float]:
    data = _data(problem, scenario)
    data[0, 0] = scenario.replacement * problem.extent
    return descend(problem, data, _forger(problem, scenario), draws)


def _data(problem: Problem, scenario: Scenario) -> Reals:
    poisoned = [scenario.attack] * problem.faulty if scenario.reaction is None else []
    return np.outer([*scenario.holdings, *poisoned], np.full(problem.samples, problem.extent))


def _forger(problem: Problem, scenario: Scenario) -> Forger | None:
    """The attackers are not told which run they are in: they learn it from the honest gradients."""
    reaction, extent, noticed = scenario.reaction, problem.extent, False
    if reaction is None:
        return None

    def forge(slopes: Reals) -> Reals:
        nonlocal noticed
        noticed = noticed or abs(slopes[0] / extent - scenario.holdings[0]) > NOTICEABLE
        return np.full(problem.faulty, (reaction if noticed else scenario.attack) * extent)

    return forge
