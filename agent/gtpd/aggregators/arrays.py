"""What numpy and torch do alike.

A kernel takes `rows`, B batches of n finite vectors (B, n, d), in either library and on any device. Whatever
has no axis of length d is small, and is a float64 numpy array.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A numpy array or a torch tensor. Their signatures share no type, so a union would not check either.
Array = Any
Small = NDArray[np.float64]


class Aggregate(NamedTuple):
    vector: Array  # (B, d)
    # (B, n) each row's share in the vector. None where that differs from one coordinate to the next.
    weights: Small | None = None
    finite: bool = False  # True if the kernel has shown that every row is finite


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray) or array.is_cpu


def to_numpy(array: Array) -> NDArray[Any]:
    """Shares its memory, unless it is on an accelerator."""
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def prefer_numpy(array: Array) -> Array:
    """numpy's calls are several times cheaper than torch's, and a tensor in memory is an array already."""
    return to_numpy(array) if on_host(array) else array


def like(values: Array, rows: Array) -> Array:
    return library(rows).asarray(values, dtype=rows.dtype, device=rows.device)


def blocks(rows: Array, cells: int) -> Iterator[tuple[slice, slice]]:
    """Cuts the batches and the coordinates into pieces of about `cells` numbers a row, to stay in cache."""
    batches, _, width = rows.shape
    if not on_host(rows):
        cells = max(cells, 1 << 22)  # an accelerator wants few, large calls
    height = max(1, cells // width)
    for batch in range(0, batches, height):
        for column in range(0, width, cells):
            yield slice(batch, batch + height), slice(column, column + cells)


@np.errstate(all="ignore")
def squares(vectors: Array) -> Array:
    """The squared norm of each of (..., d): a numpy array, unless they are on an accelerator."""
    vectors = prefer_numpy(vectors)
    return np.vecdot(vectors, vectors) if on_host(vectors) else vectors.norm(dim=-1).square()


def finite_rows(vectors: Array) -> NDArray[np.bool_]:
    """Which of (n, d) hold no NaN and no infinity."""
    # Only a row whose square is not finite is read again.
    finite: NDArray[np.bool_] = np.isfinite(to_numpy(squares(vectors)))
    for row in (~finite).nonzero()[0]:
        finite[row] = bool(library(vectors).isfinite(vectors[row]).all())
    return finite


def average(rows: Array, count: int | None = None) -> Array:
    """The sum of (..., n, d) over n, divided by `count` or n. It is no matrix product, whose rounding would
    differ from one processor to another."""
    count = count or rows.shape[-2]
    # numpy's sum starts afresh for each short run of neighbouring values, and einsum does not.
    in_runs = isinstance(rows, np.ndarray) and rows.strides[-2] == rows.itemsize
    total = np.einsum("...nd->...d", rows) if in_runs else rows.sum(axis=-2)
    if library(rows).isfinite(total).all():
        total /= count
        return total
    # The sum overflowed. Scaling by a power of two is exact.
    scale = 0.5 ** count.bit_length()
    return (rows * scale).sum(axis=-2) / (count * scale)


def lowest(scores: Small, count: int) -> Small:
    """Equal weights on the `count` lowest scores of the last axis; ties go to the lowest index."""
    ranks = scores.argsort(axis=-1, stable=True).argsort(axis=-1)
    weights: Small = (ranks < count) / count
    return weights


def group_means(n: int, starts: NDArray[np.int_]) -> Small:
    """The matrix (groups, n) that averages runs of consecutive rows."""
    members = np.searchsorted(starts, np.arange(n), side="right") - 1 == np.arange(len(starts))[:, None]
    means: Small = members / members.sum(axis=1, keepdims=True)
    return means
