"""The aggregators that select rows: Krum and Multi-Krum (Blanchard, El Mhamdi, Guerraoui and Stainer), and
SMEA and MDA, which search exactly for the tightest n − f rows."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain, combinations

import numpy as np
from numpy.typing import NDArray

from gtpd.aggregators.arrays import Aggregate, Array, Small, lowest
from gtpd.aggregators.coordinates import mean
from gtpd.aggregators.geometry import TIE, Geometry, measure, settle_ties


def _scores(geometry: Geometry, f: int) -> Small:
    # The first of the sorted distances is the row's own, 0, so these are the n − f − 2 nearest others.
    nearest = geometry.nearest[..., : geometry.gram.shape[1] - f - 1]
    return settle_ties(nearest.sum(axis=-1))


def krum(rows: Array, f: int) -> Aggregate:
    geometry = measure(rows)
    best = _scores(geometry, f).argmin(axis=-1)
    chosen = (np.arange(rows.shape[1]) == best[:, None]).astype(float)
    return Aggregate(rows[np.arange(len(rows)), best], chosen, geometry.finite)


def multi_krum(rows: Array, f: int) -> Aggregate:
    geometry = measure(rows)
    return geometry.weigh(lowest(_scores(geometry, f), rows.shape[1] - f))


# The most numbers that one step of a search holds.
CHUNK_CELLS = 1 << 18
# Up to this many subsets, bounding them costs more than measuring them all.
FEW_SUBSETS = 48
POWER_STEPS = 3

Members = NDArray[np.bool_]
Spread = Callable[[Small], Small]


@lru_cache(maxsize=16)
def _subsets(n: int, f: int) -> Members:
    """Every subset (S, n) of n − f rows, those of the lowest indices first."""
    omitted = np.fromiter(chain.from_iterable(combinations(range(n), f)), np.intp).reshape(-1, f)[::-1]
    members = np.ones((len(omitted), n), bool)
    np.put_along_axis(members, omitted, False, axis=1)
    return members


def _spreads(squares: Small, members: Members, spread: Spread) -> Small:
    """`spread` of each subset's squared distances (S, m, m)."""
    indices = members.nonzero()[1].reshape(len(members), -1)
    step = max(1, CHUNK_CELLS // indices.shape[1] ** 2)
    chunks = (indices[start : start + step] for start in range(0, len(indices), step))
    return np.concatenate([spread(squares[chunk[:, :, None], chunk[:, None]]) for chunk in chunks])


def _tightest(squares: Small, members: Members, spread: Spread) -> Members:
    spreads = _spreads(squares, members, spread)
    best: Members = members[np.argmax(spreads <= spreads.min() * (1 + TIE))]
    return best


def _scatter(squares: Small) -> Small:
    """The Gram matrix about the rows' mean, whose eigenvalues are those of m times their covariance."""
    centred = squares - squares.mean(axis=-1, keepdims=True)
    scatter: Small = (centred.mean(axis=-2, keepdims=True) - centred) / 2
    return scatter


def _top_eigenvalue(squares: Small) -> Small:
    return np.asarray(np.linalg.eigvalsh(_scatter(squares))[..., -1], float)


def _power_step(matrix: Small, vectors: Small, inside: Small) -> tuple[Small, Small]:
    """One step for every subset at once, a column (n, S) each: its Rayleigh quotient and its next vector."""
    vectors = vectors * inside
    vectors -= inside * (vectors.sum(axis=0) / inside[:, 0].sum())
    vectors /= np.abs(vectors).max(axis=0) + np.finfo(float).tiny
    following = matrix @ vectors
    lengths = np.einsum("ns,ns->s", vectors, vectors)
    # A vector that was constant is rounding noise now, need not sum to zero, and bounds nothing.
    sound = (lengths > 0) & (np.abs(vectors.sum(axis=0)) < TIE)
    return np.where(sound, np.einsum("ns,ns->s", vectors, following) / lengths, -np.inf), following


def _contenders(squares: Small, members: Members) -> Members:
    """Rules subsets out without solving them. The Rayleigh quotient of any vector that sums to zero over a
    subset is at most its top eigenvalue, so one whose quotient exceeds another's eigenvalue cannot win."""
    # Many-dimensional noise has a flat spectrum, on which unshifted power steps would hardly move.
    shift = max(0.0, np.linalg.eigvalsh(_scatter(squares))[1])
    matrix = -squares / 2 - shift * np.eye(len(squares))
    inside = np.ascontiguousarray(members.T, dtype=float)
    # Each subset starts from its row that lies farthest out.
    vectors = matrix[:, ((squares @ inside) * inside).argmax(axis=0)]
    ceiling = np.inf
    while len(members) > FEW_SUBSETS:
        for _ in range(POWER_STEPS):
            quotients, vectors = _power_step(matrix, vectors, inside)
        likeliest = members[np.argpartition(quotients, 8)[:8]]
        ceiling = min(ceiling, _spreads(squares, likeliest, _top_eigenvalue).min())
        alive = quotients + shift <= ceiling + 1e-9 * (ceiling + shift)
        members, vectors, inside = members[alive], vectors[:, alive], inside[:, alive]
        if alive.mean() > 0.9:
            break
    return members


def _mean_of_subset(rows: Array, f: int, choose: Callable[[Small, Members], Members]) -> Aggregate:
    if not f:
        return mean(rows, f)
    geometry, n = measure(rows), rows.shape[1]
    return geometry.weigh(
        np.array([choose(squares, _subsets(n, f)) for squares in geometry.squares]) / (n - f)
    )


def smea(rows: Array, f: int) -> Aggregate:
    return _mean_of_subset(
        rows, f, lambda squares, members: _tightest(squares, _contenders(squares, members), _top_eigenvalue)
    )


def mda(rows: Array, f: int) -> Aggregate:
    return _mean_of_subset(
        rows, f, lambda squares, members: _tightest(squares, members, lambda among: among.max(axis=(1, 2)))
    )
