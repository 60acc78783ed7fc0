"""Training on the `server` rule with SMEA, in float64, and pairs of runs that differ in one honest sample."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from gtpd.rules.rule import Step
from gtpd.rules.server import Server
from gtpd.rules.settings import ServerSettings
from gtpd_lab.results import Row
from gtpd_lab.stability.problem import Construction, Method, Problem, Scenario

Reals = NDArray[np.float64]
# (T, workers): which of its samples each worker uses in each step.
Draws = NDArray[np.intp]
# From the honest workers' slopes, those that the Byzantine workers claim. A slope is a gradient less μθ,
# which everyone knows. A forger may remember earlier steps, so each run needs a new one.
Forger = Callable[[Reals], Reals]
# A smaller change in a slope, as a share of the largest sample, may be the rounding of a mean.
NOTICEABLE = 1e-12


@cache
def _server(workers: int, faulty: int) -> Server:
    return Server(ServerSettings(name="server", aggregator="smea", faulty=faulty, momentum=0), workers)


def descend(problem: Problem, data: Reals, forge: Forger | None, draws: Draws | None) -> list[float]:
    """θ after each step, from 0. `data` has a row for each worker that obeys the protocol, and `forge`
    speaks for the rest. Without `draws` every step uses all samples."""
    server = _server(problem.workers, problem.faulty)
    rows, means, radius = np.arange(len(data)), data.mean(axis=1), problem.radius
    model, path = torch.zeros(1, dtype=torch.float64), [0.0]
    for index in range(problem.steps):
        slopes = means if draws is None else data[rows, draws[index, rows]]
        if forge:
            slopes = np.concatenate([slopes, forge(slopes)])
        gradients = torch.from_numpy(slopes[:, None] + problem.convexity * path[-1])
        model = server.step(model, gradients, Step(index + 1, problem.step_size))
        path.append(model.clamp_(-radius, radius).item())
    return path[1:]


def draw_samples(problem: Problem, runs: int, random: np.random.Generator) -> list[Draws | None]:
    """The draws of `runs` SGD runs, or of the one GD run.

    Within a run the draws are independent and uniform. The runs are evenly spaced shifts of each other, so
    when m divides their number, together they use each sample equally often. Without that, chance would put
    half of all means above a bound that is attained, as at f = 0.
    """
    if problem.method is Method.GD:
        return [None]
    m = problem.samples
    first = random.integers(m * runs, size=(problem.steps, problem.workers))
    return [(first + run * m) // runs % m for run in range(runs)]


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


def replay(construction: Construction) -> Row:
    threat, problem, scenario, expected = construction
    [measured] = stabilities(problem, scenario, [None])
    metrics = {"measured": measured, "expected": expected, "upper_bound": problem.upper_bound(threat)}
    return {"threat": threat, **problem.columns(), **metrics}
