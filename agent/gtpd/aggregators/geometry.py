"""All distances between the rows, from one small Gram matrix, and the aggregators that iterate on it.

The matrix is accurate only if it is centred on a point among the rows, and a Byzantine row may be anywhere.
So cheap origins are tried first, zero and the first row, and if they prove to be outliers the median is used.
Each iterate is a weighted mean of the rows, so a step needs only the matrix and costs nothing in d.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gtpd.aggregators.arrays import Aggregate, Array, Small, blocks, library, like, lowest, to_numpy
from gtpd.aggregators.coordinates import median
from gtpd.aggregators.products import STRIP_COLUMNS, gram_matrix

BLOCK_NUMBERS = 1 << 20
# An origin is usable if its squared distance to a majority is within this factor of the best row's.
MAX_ECCENTRICITY = 16.0
# A coordinate farther than this from the median is moved to this distance, so that its square is finite.
MAX_OFFSET = 1e100
# From this many numbers up, subtracting an origin costs more than checking whether zero is usable.
MANY_NUMBERS = 1 << 16
SAMPLED_COORDINATES = 64
# Scores within this relative difference are tied.
TIE = 1e-12


class Geometry(NamedTuple):
    rows: Array
    gram: Small  # (B, n, n)
    squares: Small  # (B, n, n) the squared distances
    nearest: Small  # the same, each row's in rising order
    finite: bool  # True if the matrix has shown that every row is finite

    @property
    def majority_squares(self) -> Small:
        """Each row's squared distance (B, n) to the farthest of its nearest majority."""
        return self.nearest[..., self.gram.shape[1] // 2]

    def distances_from(self, weights: Small) -> Small:
        """Each row's distance (B, n) from the rows' weighted mean."""
        along = (self.gram @ weights[..., None])[..., 0]
        squares = self.gram.diagonal(0, 1, 2) - along - along + np.vecdot(weights, along)[:, None]
        distances: Small = np.sqrt(np.maximum(squares, 0))
        return distances

    def weigh(self, weights: Small) -> Aggregate:
        return Aggregate((like(weights[:, None], self.rows) @ self.rows)[:, 0], weights, self.finite)


def _gram(rows: Array, origin: Array | None) -> Small:
    """Computed in the origin's precision, and summed over blocks in float64."""
    xp, (batches, n, _) = library(rows), rows.shape
    gram = xp.zeros((batches, n, n), dtype=xp.float64, device=rows.device)
    for batch, columns in blocks(rows, max(10, BLOCK_NUMBERS // n // STRIP_COLUMNS) * STRIP_COLUMNS):
        block = rows[batch, :, columns]
        offsets = block if origin is None else block - origin[batch, None, columns]
        gram[batch] += gram_matrix(offsets)
    return to_numpy(gram)


def _geometry(rows: Array, gram: Small, *, finite: bool) -> Geometry:
    halves = gram.diagonal(0, 1, 2)[..., None] - gram
    squares = np.maximum(halves + halves.mT, 0)
    return Geometry(rows, gram, squares, np.sort(squares), finite)


def _near_zero(rows: Array) -> bool:
    """Whether a sample of the rows is centred near zero, as gradients usually are and models are not."""
    sample = rows[..., :: rows.shape[2] // SAMPLED_COORDINATES | 1]
    return bool((sample**2).sum() < MAX_ECCENTRICITY / 4 * ((sample - sample[:, -1:]) ** 2).sum())


def _cheap_origins(rows: Array) -> Iterator[Array | None]:
    xp, (_, n, width) = library(rows), rows.shape
    # Small inputs are where exact ties are expected, and where float64 costs nothing.
    precision = xp.float64 if width <= 256 else rows.dtype
    if precision == rows.dtype and n * width >= MANY_NUMBERS and _near_zero(rows):
        yield None
    yield xp.asarray(rows[:, 0], dtype=precision)


def measure(rows: Array) -> Geometry:
    for origin in _cheap_origins(rows):
        quick = _geometry(rows, _gram(rows, origin), finite=True)
        lengths = np.sort(quick.gram.diagonal(0, 1, 2))
        central = lengths[:, rows.shape[1] // 2] <= MAX_ECCENTRICITY * quick.majority_squares.min(axis=1)
        if (central & (lengths[:, -1] < MAX_OFFSET**2)).all():
            return quick
    xp, origin = library(rows), median(rows).vector
    if rows.dtype == xp.float64:
        rows = xp.clip(rows, origin[:, None] - MAX_OFFSET, origin[:, None] + MAX_OFFSET)
    # NaN must not crash an eigenvalue routine. The caller sees `finite=False`, and screens the rows.
    gram = np.nan_to_num(_gram(rows, xp.asarray(origin, dtype=xp.float64)), posinf=0, neginf=0)
    return _geometry(rows, gram, finite=False)


def settle_ties(scores: Small) -> Small:
    """Makes the scores of the last axis that differ only by rounding equal."""
    ranked = np.sort(scores)
    tied = ranked[..., 1:] <= ranked[..., :-1] * (1 + TIE)
    if not tied.any():
        return scores
    ranked[..., 1:][tied] = 0
    settled = np.empty_like(scores)
    np.put_along_axis(settled, scores.argsort(axis=-1), np.maximum.accumulate(ranked, axis=-1), axis=-1)
    return settled


WEISZFELD_STEPS = 500
WEISZFELD_TOLERANCE = 1e-7
CLIPPING_STEPS = 3


def geometric_median(rows: Array, f: int) -> Aggregate:
    """Weiszfeld's iteration, from the mean of the tightest majority so that no outlier slows it."""
    geometry = measure(rows)
    reach = geometry.majority_squares
    weights = lowest(geometry.squares[np.arange(len(rows)), reach.argmin(axis=1)], rows.shape[1] // 2 + 1)
    # An estimate that lands on a row would divide by zero.
    floor = WEISZFELD_TOLERANCE * np.sqrt(reach.min(axis=1, keepdims=True)) + 1e-150
    for step in range(1, WEISZFELD_STEPS + 1):
        previous, weights = weights, 1 / np.maximum(geometry.distances_from(weights), floor)
        weights /= weights.sum(axis=1, keepdims=True)
        # The check costs half as much as a step.
        if step % 3 == 0 and (np.abs(weights - previous) <= WEISZFELD_TOLERANCE * weights + 1e-300).all():
            break
    return geometry.weigh(weights)


def centered_clipping(
    rows: Array, f: int, centre: Array = None, radius: float | None = None, steps: int = CLIPPING_STEPS
) -> Aggregate:
    n = rows.shape[1]
    centre = median(rows).vector if centre is None else centre
    geometry = measure(library(rows).concatenate([centre[:, None], rows], axis=1))
    weights = np.zeros((len(rows), n + 1))
    weights[:, 0] = 1
    for _ in range(steps):
        distances = geometry.distances_from(weights)[:, 1:]
        reach = np.sort(distances, axis=1)[:, n - f - 1, None] if radius is None else radius
        pulls = np.where(distances <= reach, 1, reach / distances) / n
        weights *= 1 - pulls.sum(axis=1, keepdims=True)
        weights[:, 1:] += pulls
    return Aggregate(geometry.weigh(weights).vector, weights[:, 1:])


def _filter(gram: Small, f: int) -> Small:
    n = len(gram)
    credit = np.ones(n)
    best, least = credit / n, np.inf
    while credit.sum() > n - 2 * f:
        (alive,) = credit.nonzero()
        weights = credit[alive] / credit.sum()
        centred = gram[np.ix_(alive, alive)]
        centred = centred - weights @ centred
        centred = centred - (centred @ weights)[:, None]
        roots = np.sqrt(weights)
        values, directions = np.linalg.eigh(roots[:, None] * centred * roots)
        if values[-1] < least:
            best, least = credit / credit.sum(), values[-1]
        along = np.abs(centred @ (roots * directions[:, -1]))
        if not along.any():
            break
        remaining = 1 - (along / along.max()) ** 2
        credit[alive] *= np.where(remaining > TIE, remaining, 0)
    return best


def caf(rows: Array, f: int) -> Aggregate:
    geometry = measure(rows)
    return geometry.weigh(np.array([_filter(gram, f) for gram in geometry.gram]))
