"""The aggregators as users call them.

`f` is how many of the n vectors may be anything at all; by default, the most that n allows. A vector that
holds NaN or infinity is one of the f and never reaches the result. Ties go to the lowest index. Whatever
cannot be aggregated raises ValueError.
"""

import sys
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gtpd.aggregators.arrays import Array, finite_rows, library, like, prefer_numpy
from gtpd.aggregators.batched import kernel
from gtpd.aggregators.catalogue import BUCKET_SIZE, Pipeline
from gtpd.aggregators.geometry import CLIPPING_STEPS


class CheckedInput(NamedTuple):
    vectors: Array  # (n, d), float32 or float64
    f: int
    given: Array  # whose library, type and device the result takes

    def screen(self) -> FiniteRows:
        finite = finite_rows(self.vectors)
        if finite.all():
            return FiniteRows(self.vectors[None], self.f, finite)
        rows = np.flatnonzero(~finite)
        if len(rows) > self.f:
            raise ValueError(f"{len(rows)} vectors hold NaN or infinity, more than f = {self.f}: rows {rows}")
        return FiniteRows(self.vectors[finite][None], self.f - len(rows), finite)

    def restore(self, result: Array) -> Array:
        return like(result, self.given)


class FiniteRows(NamedTuple):
    rows: Array  # the finite vectors, as one batch
    f: int  # how many of those may still be Byzantine
    finite: NDArray[np.bool_]  # (n,)


def _as_matrix(vectors: Array) -> Array:
    # A caller with a tensor has already imported torch.
    torch = sys.modules.get("torch")
    if torch and isinstance(vectors, list | tuple) and vectors and isinstance(vectors[0], torch.Tensor):
        vectors = torch.stack(list(vectors))
    if torch and isinstance(vectors, torch.Tensor):
        matrix, real, floating = vectors.detach(), not vectors.is_complex(), vectors.is_floating_point()
    else:
        matrix = np.asarray(vectors)
        real, floating = matrix.dtype.kind in "biuf", matrix.dtype.kind == "f"
    if not real:
        raise ValueError(f"vectors must hold real numbers, not {matrix.dtype}")
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"vectors must be (n, d) with one vector a row, not {tuple(matrix.shape)}")
    return matrix if floating else library(matrix).asarray(matrix, dtype=library(matrix).float64)


def _check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def _check_input(vectors: Array, f: int | None, pipeline: Pipeline) -> CheckedInput:
    matrix = _as_matrix(vectors)
    f = pipeline.most_faulty(len(matrix)) if f is None else f
    _check_count("f", f, 0)
    try:
        pipeline.check(len(matrix), int(f))
    except ValueError as error:
        raise ValueError(f"this aggregator {error}; lower f") from None
    xp = library(matrix)
    precision = xp.float32 if matrix.itemsize <= 4 else xp.float64
    working = matrix if matrix.dtype == precision else xp.asarray(matrix, dtype=precision)
    return CheckedInput(prefer_numpy(working), int(f), matrix)


if TYPE_CHECKING:
    from torch import Tensor


def _aggregate[V: ("Tensor", NDArray[Any])](name: str, vectors: V, f: int | None) -> V:
    checked = _check_input(vectors, f, Pipeline(name))
    # Non-finite rows are rare, and most kernels detect them for free, so screening comes second.
    result = kernel(name)(checked.vectors[None], checked.f)
    if not result.finite and (screened := checked.screen()).f < checked.f:
        result = kernel(name)(screened.rows, screened.f)
    return cast(V, checked.restore(result.vector[0]))


def mean[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The plain mean: no defence against a finite outlier."""
    return _aggregate("mean", vectors, f)


def median[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """Each coordinate's median; of an even count, the mean of the two middle values."""
    return _aggregate("median", vectors, f)


def trimmed_mean[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """Each coordinate's mean without its f lowest and f highest values."""
    return _aggregate("trimmed-mean", vectors, f)


def median_of_means[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The median of the means of 2f + 1 runs of consecutive rows, the longer runs first."""
    return _aggregate("median-of-means", vectors, f)


def meamed[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """Each coordinate's mean over the n − f values nearest its median."""
    return _aggregate("meamed", vectors, f)


def krum[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The vector with the least sum of squared distances to its n − f − 2 nearest. Needs n ≥ 2f + 3."""
    return _aggregate("krum", vectors, f)


def multi_krum[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The mean of the n − f vectors that Krum scores best. Needs n ≥ 2f + 3."""
    return _aggregate("multi-krum", vectors, f)


def smea[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The mean of the n − f vectors whose covariance has the smallest top eigenvalue. Exact, so refused
    above 5,000,000 / n subsets."""
    return _aggregate("smea", vectors, f)


def mda[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The mean of the n − f vectors of the smallest diameter. Limited as `smea` is."""
    return _aggregate("mda", vectors, f)


def geometric_median[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """The point with the least sum of distances to the vectors."""
    return _aggregate("geometric-median", vectors, f)


def caf[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """Weighs down, again and again, the vectors that lie far out along the covariance's top eigenvector,
    and returns the weighted mean that had the smallest top eigenvalue."""
    return _aggregate("caf", vectors, f)


def centered_clipping[V: ("Tensor", NDArray[Any])](
    vectors: V,
    f: int | None = None,
    *,
    centre: V | None = None,
    radius: float | None = None,
    steps: int = CLIPPING_STEPS,
) -> V:
    """Moves `centre`, `steps` times, by the mean of its differences to the vectors, each clipped to `radius`.
    By default the centre starts at the median, and the radius is the distance to the (n − f)-th nearest."""
    _check_count("steps", steps, 1)
    if radius is not None and not radius > 0:
        raise ValueError(f"radius must be above 0, not {radius}")
    checked = _check_input(vectors, f, Pipeline("centered-clipping"))
    start = None if centre is None else like(centre, checked.vectors)[None]
    if start is not None and not (
        start.shape[1:] == checked.vectors.shape[1:] and library(start).isfinite(start).all()
    ):
        raise ValueError(f"centre must be one finite vector of length {checked.vectors.shape[1]}")
    screened = checked.screen()
    result = kernel("centered-clipping")(screened.rows, screened.f, start, radius, steps)
    return cast(V, checked.restore(result.vector[0]))


def _mix[V: ("Tensor", NDArray[Any])](
    name: str, vectors: V, f: int | None, shuffle: np.random.Generator | None = None, **options: object
) -> V:
    checked = _check_input(vectors, f, Pipeline("mean"))
    rows, screened = checked.vectors, checked.screen()
    if not screened.finite.all():
        # The row is replaced, not removed, so that the same f suits the aggregator that follows.
        rows = library(rows).asarray(rows, copy=True)
        rows[~screened.finite] = kernel("median")(screened.rows).vector
    if shuffle:
        rows = rows[shuffle.permutation(len(rows))]
    return cast(V, checked.restore(kernel(name)(rows[None], checked.f, **options).rows[0]))


def nnm[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """Nearest-neighbour mixing, (n, d): each vector becomes the mean of the n − f nearest to it."""
    return _mix("nnm", vectors, f)


def arc[V: ("Tensor", NDArray[Any])](vectors: V, f: int | None = None) -> V:
    """Adaptive robust clipping, (n, d): the ⌊2f(n − f)/n⌋ longest vectors shrink to the next one's norm."""
    return _mix("arc", vectors, f)


def bucketing[V: ("Tensor", NDArray[Any])](
    vectors: V,
    f: int | None = None,
    *,
    size: int = BUCKET_SIZE,
    seed: int | np.random.Generator | None = None,
) -> V:
    """The means (⌈n / size⌉, d) of random groups. As many as f of them may hold a Byzantine vector."""
    _check_count("size", size, 1)
    return _mix("bucketing", vectors, f, np.random.default_rng(seed), size=size)
