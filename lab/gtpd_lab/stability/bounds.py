"""Upper bounds on uniform stability. They hold for GD, and for SGD in expectation.

There are n workers with m samples each, f of them faulty. The loss is `lipschitz`-Lipschitz and L-smooth,
and each step is at most 1/L. An aggregator is (f, κ)-robust if its squared distance from the mean of any
n − f inputs is at most κ times the top eigenvalue of their covariance.
"""

from math import sqrt


def least_kappa(n: int, f: int) -> float:
    """No aggregator has a smaller κ."""
    _check(n, f)
    return f / (n - 2 * f)


def smea_kappa(n: int, f: int) -> float:
    """SMEA's κ is at most this."""
    return 4 * least_kappa(n, f)


def byzantine_convex(
    n: int, f: int, m: int, *, kappa: float, step_size: float, steps: int, lipschitz: float = 1.0
) -> float:
    """For any (f, κ)-robust aggregator, whatever the faulty workers send."""
    return 2 * step_size * lipschitz**2 * steps * _byzantine_share(n, f, m, kappa)


def byzantine_strongly_convex(
    n: int, f: int, m: int, *, kappa: float, convexity: float, lipschitz: float = 1.0
) -> float:
    """The same for a μ-strongly convex loss, μ being `convexity`, after any number of steps."""
    return 2 * lipschitz**2 / convexity * _byzantine_share(n, f, m, kappa)


def poisoning_convex(
    n: int, f: int, m: int, *, step_size: float, steps: int, lipschitz: float = 1.0
) -> float:
    """For SMEA, when the faulty workers choose their data and obey the protocol."""
    _check(n, f, m)
    return 2 * step_size * lipschitz**2 * steps * (f + 1 / m) / (n - f)


def poisoning_strongly_convex(n: int, f: int, m: int, *, convexity: float, lipschitz: float = 1.0) -> float:
    """The same for a μ-strongly convex loss, μ being `convexity`, after any number of steps."""
    _check(n, f, m)
    return 2 * lipschitz**2 / convexity * (f + 1 / m) / (n - 2 * f)


def _byzantine_share(n: int, f: int, m: int, kappa: float) -> float:
    _check(n, f, m)
    if not kappa >= least_kappa(n, f):
        raise ValueError(
            f"no aggregator has kappa = {kappa}; it is at least f/(n − 2f) = {least_kappa(n, f)}"
        )
    return sqrt(kappa) + 1 / ((n - f) * m)


def _check(n: int, f: int, m: int = 1) -> None:
    if not 0 <= 2 * f < n or m < 1:
        raise ValueError(f"the bounds need 0 ≤ f < n/2 and m ≥ 1, not n = {n}, f = {f}, m = {m}")
