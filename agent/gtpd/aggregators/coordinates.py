"""The coordinate-wise aggregators, and the order statistics that they need.

A library's sort handles one short column at a time. A sorting network compares whole rows with `minimum` and
`maximum`, which use vector instructions, and can leave out the comparisons that the wanted ranks do not need.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gtpd.aggregators.arrays import (
    Aggregate,
    Array,
    average,
    blocks,
    group_means,
    library,
    like,
    prefer_numpy,
)

# A block's rows together should fit a core's own cache.
BLOCK_BYTES = 768 << 10
# The network is used where it costs less than sorting. The unit of cost is one comparison of two values.
CALL_COST, SORT_COST_PER_COLUMN, SORT_COST_PER_VALUE = 5400, 700, 16
MAX_NETWORK_ROWS = 128
CACHE_LINE = 64

# Steps (minimum or maximum, left, right, out). The numbers index the n input rows and then n + 1 scratch
# rows, whose first ones end up holding the wanted ranks.
Network = list[tuple[np.ufunc, int, int, int]]


def _comparisons(n: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which sorts any n."""
    top = 1 << (n - 1).bit_length() >> 1
    bit = top
    while bit:
        span, side, gap = top, 0, bit
        while gap:
            yield from ((wire, wire + gap) for wire in range(n - gap) if wire & bit == side)
            span, side, gap = span >> 1, bit, span - bit
        bit >>= 1


def _needed(n: int, first: int, stop: int) -> list[tuple[int, int]]:
    """Leaves out the last comparisons among the inner ranks, whose order does not matter."""
    inner, needed = set(range(first + 1, stop - 1)), []
    for pair in reversed(list(_comparisons(n))):
        if not inner.issuperset(pair):
            inner.difference_update(pair)
            needed.append(pair)
    return needed[::-1]


@lru_cache(maxsize=256)
def _network(n: int, first: int, stop: int) -> Network:
    """Works back from the wanted ranks, giving a scratch row to each value that is still needed."""
    homes = {wire: n + wire - first for wire in range(first, stop)}
    comparisons = _needed(n, first, stop)
    first_use = {wire: index for index, pair in reversed(list(enumerate(comparisons))) for wire in pair}
    free = list(range(2 * n, n + stop - first - 1, -1))
    steps: Network = []
    for index, (low, high) in reversed(list(enumerate(comparisons))):
        outs = [(wire == high, homes.pop(wire)) for wire in (high, low) if wire in homes]
        if not outs:
            continue
        # The step that runs last may overwrite an operand; the one before it must not.
        free.append(outs[0][1])
        for wire in (high, low):
            homes[wire] = wire if first_use[wire] == index else free.pop()
        free.extend(out for _, out in outs[1:])
        steps += [(np.maximum if upper else np.minimum, homes[low], homes[high], out) for upper, out in outs]
    return steps[::-1]


def _scratch(rows: int, cells: int, dtype: np.dtype[Any]) -> Array:
    """Rows start on cache lines, and not a power of two apart, or they would evict each other."""
    stride = (cells * dtype.itemsize // CACHE_LINE + 17 | 1) * CACHE_LINE
    memory = np.empty(rows * stride + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][: rows * stride].view(dtype).reshape(rows, -1)


def block_cells(rows: Array) -> int:
    """How many columns to work on at a time."""
    cells: int = max(1, BLOCK_BYTES // (rows.shape[1] * rows.itemsize * 1024)) * 1024
    return cells


def _ranker(rows: Array, first: int, stop: int) -> Callable[[Array], Array]:
    """The fastest way from a block (B, n, columns) to its wanted ranks."""
    batches, n, width = rows.shape
    if not isinstance(rows, np.ndarray):
        return lambda block: block.sort(dim=1).values[:, first:stop]

    def by_sorting(block: Array) -> Array:
        columns = block.mT.copy()
        columns.sort()
        return columns[..., first:stop].mT

    if not 1 < n <= MAX_NETWORK_ROWS:
        return by_sorting
    network, cells = _network(n, first, stop), min(block_cells(rows), batches * width)
    if len(network) * (CALL_COST + cells) > cells * (SORT_COST_PER_COLUMN + SORT_COST_PER_VALUE * n):
        return by_sorting
    memory = _scratch(n + 1, cells, rows.dtype)

    def by_network(block: Array) -> Array:
        scratch = memory[:, : block.size // n].reshape(n + 1, len(block), -1)
        # Rows of one axis are the cheapest to call with.
        wires = [*block[0], *scratch[:, 0]] if len(block) == 1 else [*block.swapaxes(0, 1), *scratch]
        for compare, left, right, out in network:
            compare(wires[left], wires[right], out=wires[out])
        return scratch[: stop - first].swapaxes(0, 1)

    return by_network


def reduce_ranks(rows: Array, first: int, stop: int, reduce: Callable[[Array], Array]) -> Array:
    """Gives `reduce` the values of ranks `first` to `stop` − 1 as (..., ranks, columns), a block at a time,
    and gathers its answers into (B, d). Only the first and the last are sure to be in their places."""
    source = prefer_numpy(rows)
    result, ranked = library(source).empty_like(source[:, 0]), _ranker(source, first, stop)
    for batch, columns in blocks(source, block_cells(source)):
        result[batch, columns] = reduce(ranked(source[batch, :, columns]))
    return like(result, rows)


def mean(rows: Array, f: int) -> Aggregate:
    return Aggregate(average(rows), np.full(rows.shape[:2], 1 / rows.shape[1]))


def _mean_of_sorted(ranked: Array) -> Array:
    if ranked.shape[1] == 1:
        return ranked[:, 0]
    # Rounding must not carry the mean outside its terms: (0.1 + 0.1 + 0.1) / 3 > 0.1.
    xp, total = library(ranked), average(ranked)
    return xp.minimum(xp.maximum(total, ranked[:, 0], out=total), ranked[:, -1], out=total)


def trimmed_mean(rows: Array, f: int) -> Aggregate:
    return Aggregate(reduce_ranks(rows, f, rows.shape[1] - f, _mean_of_sorted))


def median(rows: Array, f: int = 0) -> Aggregate:
    return trimmed_mean(rows, (rows.shape[1] - 1) // 2)


def median_of_means(rows: Array, f: int) -> Aggregate:
    groups = np.arange(2 * f + 1)
    size, larger = divmod(rows.shape[1], len(groups))
    return median(like(group_means(rows.shape[1], groups * size + groups.clip(max=larger)), rows) @ rows)


def _mean_around_median(rows: Array, count: int) -> Array:
    distances = abs(rows - median(rows).vector[:, None])
    radius = reduce_ranks(distances, count - 1, count, _mean_of_sorted)
    kept = distances < radius[:, None]
    # Of the values exactly at the radius, the first rows take the places that are left.
    places = count - kept.sum(axis=1)
    for row in range(rows.shape[1]):
        admitted = (distances[:, row] == radius) & (places > 0)
        kept[:, row] |= admitted
        places = places + admitted * -1
    return average(rows * kept, count)


def meamed(rows: Array, f: int) -> Aggregate:
    source = prefer_numpy(rows)
    result = library(source).empty_like(source[:, 0])
    for batch, columns in blocks(source, block_cells(source)):
        result[batch, columns] = _mean_around_median(source[batch, :, columns], rows.shape[1] - f)
    return Aggregate(like(result, rows))
