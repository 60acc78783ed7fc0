"""The attacks that do most harm to stability, and to the generalisation gap on random honest data.

Every candidate is judged by running the server. The honest workers form up to three groups, and the faulty
ones all send the same, so what differential evolution finds is a lower bound on the worst case.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import differential_evolution  # type: ignore[import-untyped, unused-ignore]
from scipy.stats import binom  # type: ignore[import-untyped, unused-ignore]

from gtpd_lab.experiments import Estimate, estimate
from gtpd_lab.stability.descent import (
    Draws,
    Forger,
    Reals,
    descend,
    draw_samples,
    neighbouring_path,
    original_path,
)
from gtpd_lab.stability.problem import Method, Problem, Scenario, Threat, known_constructions

POPULATION = 24
# Byzantine workers send the honest mean plus this many deviations. Poisoned ones hold this share of the
# largest sample, in the same data whatever the honest workers hold.
STRENGTHS = {Threat.BYZANTINE: np.linspace(0.5, 4, 8), Threat.POISONING: np.linspace(0, 1, 6)}
TUNING_PAIRS = 24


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


def tune_strength(problem: Problem, threat: Threat, seed: int) -> float:
    """The strength that widens the gap most in one step, on other data than `measure_gap` draws."""
    method = Method.GD if problem.method is Method.GD else Method.SGD
    brief = replace(problem, steps=1, convexity=0.0, method=method)

    def gap(strength: float) -> float:
        return _gap(brief, threat, strength, TUNING_PAIRS, np.random.default_rng([seed, 0])).mean

    return float(max(STRENGTHS[threat], key=gap)) if problem.faulty else 0.0


def measure_gap(problem: Problem, threat: Threat, strength: float, pairs: int, seed: int) -> Estimate:
    """Each sample is the largest or the smallest with equal chance, so the population's mean is 0, and the
    gap (population loss less training loss) is −θ times the honest samples' mean.

    It is measured over `pairs` data sets and their mirror images. The interval is too wide rather than too
    narrow, because it takes stratified draws for independent ones."""
    return _gap(problem, threat, strength, pairs, np.random.default_rng([seed, 1]))


def _gap(
    problem: Problem, threat: Threat, strength: float, pairs: int, random: np.random.Generator
) -> Estimate:
    """Each count of positive samples is drawn with its chance times |mean|, and in strata. The gap is then
    E|mean| times the average of how far θ follows the data, which varies far less than the gap itself."""
    total = problem.honest * problem.samples
    counts = np.arange(total // 2 + 1, total + 1)
    weights = (binom.pmf(counts, total, 0.5) * (2 * counts / total - 1)).cumsum()
    lean, deltas = 2 * float(weights[-1]) * problem.extent, []
    quantiles = (np.arange(pairs) + random.random(pairs)) / pairs
    for positives in counts[weights.searchsorted(quantiles * weights[-1])]:
        signs = np.where(random.permutation(total) < positives, 1.0, -1.0).reshape(problem.honest, -1)
        [draws] = draw_samples(problem, 1, random)
        # The mirror image is the other half of the distribution, and cancels what the poison does by itself.
        positive, negative = (_train(problem, threat, strength, side * signs, draws) for side in (1, -1))
        deltas.append(lean * (negative - positive) / 2)
    return estimate(deltas)


def _train(problem: Problem, threat: Threat, strength: float, signs: Reals, draws: Draws | None) -> float:
    honest = signs * problem.extent
    if threat is Threat.BYZANTINE:
        path = descend(problem, honest, _overfitter(problem.faulty, strength), draws)
    else:
        poison = np.full((problem.faulty, problem.samples), strength * problem.extent)
        path = descend(problem, np.concatenate([honest, poison]), None, draws)
    return path[-1]


def _overfitter(faulty: int, strength: float) -> Forger:
    """It learns from the gradients which way the honest data lean, and pushes that way."""
    lean = 0.0

    def forge(slopes: Reals) -> Reals:
        nonlocal lean
        lean += slopes.mean()
        return np.full(faulty, slopes.mean() + strength * slopes.std() * np.sign(lean))

    return forge
