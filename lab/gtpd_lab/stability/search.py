"""The worst attack that differential evolution finds. Every candidate is judged by running the server.

The honest workers form up to three groups, and the faulty ones all say the same, so what is found is a
lower bound on the worst case.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import differential_evolution  # type: ignore[import-untyped, unused-ignore]

from gtpd_lab.stability.constructions import Scenario, known_constructions
from gtpd_lab.stability.coupling import neighbouring_path, original_path
from gtpd_lab.stability.descent import Reals
from gtpd_lab.stability.problem import Method, Problem, Threat

POPULATION = 24


def search_attack(problem: Problem, threat: Threat, generations: int, seed: int) -> Scenario:
    """The result suits either loss: μθ shifts all gradients alike, and SMEA's choice with them."""
    if not problem.faulty:
        # SMEA is the mean, and nothing moves it more than a sample that goes from one end to the other.
        return Scenario((1.0,) + (0.0,) * (problem.workers - 1), -1.0, 0.0, None)
    # A candidate is the number of honest workers at +1 and at −1, the value of the rest, which include the
    # first, the replacement, the attack, and for Byzantine workers the reaction.
    limits = [(0.0, problem.honest - 1.0)] * 2 + [(-1.0, 1.0)] * 2
    limits += [(-_reach(problem), _reach(problem))] * 2 if threat is Threat.BYZANTINE else [(-1.0, 1.0)]
    low, high = np.array(limits).T
    random = np.random.default_rng([seed, problem.faulty])
    population = random.uniform(low, high, (POPULATION, len(limits)))
    # It starts from the constructions, so it never ends below them. Byzantine workers may act as poisoned.
    imitable = list(Threat) if threat is Threat.BYZANTINE else [threat]
    for row, known in enumerate(known_constructions(imitable, [problem])):
        population[row] = np.clip(_encode(known.scenario)[: len(limits)], low, high)
    found = differential_evolution(
        lambda candidate: -_drift(problem, _decode(problem, candidate)),
        limits,
        init=population,
        maxiter=generations,
        tol=0,
        polish=False,
        integrality=np.arange(len(limits)) < 2,
        seed=random,
    )
    return _decode(problem, found.x)


def _reach(problem: Problem) -> float:
    """Past this, attackers in a subset spread it more than any honest data could, and SMEA drops them."""
    return float(1.5 + problem.honest / np.sqrt(problem.faulty * (problem.honest - problem.faulty)))


def _encode(scenario: Scenario) -> list[float]:
    first, *others = scenario.holdings
    reaction = scenario.attack if scenario.reaction is None else scenario.reaction
    return [others.count(1), others.count(-1), first, scenario.replacement, scenario.attack, reaction]


def _decode(problem: Problem, candidate: Reals) -> Scenario:
    above, below, rest, replacement, attack, *reaction = candidate.tolist()
    ends = ([1.0] * round(above) + [-1.0] * round(below))[: problem.honest - 1]
    holdings = (rest,) * (problem.honest - len(ends)) + tuple(ends)
    return Scenario(holdings, replacement, attack, reaction[0] if reaction else None)


def _drift(problem: Problem, scenario: Scenario) -> float:
    """How far apart the two runs end on the linear loss. Its gradients are the same at every θ, so each
    run's pace shows in its first steps, and a candidate costs two or three steps in place of 2T."""
    linear, m = replace(problem, convexity=0.0), problem.samples
    brief = replace(linear, steps=1, method=Method.GD)
    [original] = original_path(brief, scenario)
    if problem.method is Method.GD or m == 1:
        [neighbouring] = neighbouring_path(brief, scenario, None)
    else:
        # SGD has two kinds of step once the change has shown: one in m draws the changed sample.
        draws = np.arange(2).repeat(problem.workers).reshape(2, -1)
        first, second = neighbouring_path(replace(brief, steps=2), scenario, draws)
        neighbouring = (first + (m - 1) * (second - first)) / m
    ends = np.clip([original * problem.steps, neighbouring * problem.steps], -linear.radius, linear.radius)
    return float(np.ptp(ends))
