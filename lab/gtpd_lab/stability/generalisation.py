"""The generalisation gap on random honest data, under an attack that makes the model overfit them.

Each sample is the largest or the smallest with equal chance, so the population's mean is 0, and the gap
(population loss less training loss) is −θ times the honest samples' mean.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import binom  # type: ignore[import-untyped, unused-ignore]

from gtpd_lab.stability.descent import Draws, Forger, Reals, descend, draw_samples
from gtpd_lab.stability.problem import Method, Problem, Threat
from gtpd_lab.sweep.findings import Estimate, estimate

# Byzantine workers send the honest mean plus this many deviations. Poisoned ones hold this share of the
# largest sample, in the same data whatever the honest workers hold.
STRENGTHS = {Threat.BYZANTINE: np.linspace(0.5, 4, 8), Threat.POISONING: np.linspace(0, 1, 6)}
TUNING_PAIRS = 24


def tune_strength(problem: Problem, threat: Threat, seed: int) -> float:
    """The strength that widens the gap most in one step, on other data than `measure_gap` draws."""
    method = Method.GD if problem.method is Method.GD else Method.SGD
    brief = replace(problem, steps=1, convexity=0.0, method=method)

    def gap(strength: float) -> float:
        return _gap(brief, threat, strength, TUNING_PAIRS, np.random.default_rng([seed, 0])).mean

    return float(max(STRENGTHS[threat], key=gap)) if problem.faulty else 0.0


def measure_gap(problem: Problem, threat: Threat, strength: float, pairs: int, seed: int) -> Estimate:
    """Over `pairs` data sets and their mirror images. The interval is too wide rather than too narrow,
    because it takes stratified draws for independent ones."""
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
