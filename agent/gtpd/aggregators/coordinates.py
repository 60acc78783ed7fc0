"""The aggregators that treat each coordinate by itself."""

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
from gtpd.aggregators.ranks import block_cells, reduce_ranks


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
    deltas = abs(rows - median(rows).vector[:, None])
    reach = reduce_ranks(deltas, count - 1, count, _mean_of_sorted)
    kept = deltas < reach[:, None]
    # Of the values exactly at the reach, the first rows take the places that are left.
    places = count - kept.sum(axis=1)
    for row in range(rows.shape[1]):
        admitted = (deltas[:, row] == reach) & (places > 0)
        kept[:, row] |= admitted
        places = places + admitted * -1
    return average(rows * kept, count)


def meamed(rows: Array, f: int) -> Aggregate:
    source = prefer_numpy(rows)
    result = library(source).empty_like(source[:, 0])
    for batch, columns in blocks(source, block_cells(source)):
        result[batch, columns] = _mean_around_median(source[batch, :, columns], rows.shape[1] - f)
    return Aggregate(like(result, rows))
