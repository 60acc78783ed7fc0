"""A frame as its difference from the frame before, in one byte a value.

The difference is taken from what the receivers hold, not from what the sender meant, so each frame makes up
the rounding of the last and no error builds up. It takes numpy arrays, or tensors on any device.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gtpd.aggregators.arrays import Array, library, on_host

# This many neighbouring values of a channel share a scale.
SPAN = 8192
LARGEST_CODE = 127
# Keeps a scale's reciprocal finite.
SMALLEST_SCALE = 1e-30
# The steps below are done for this many values at a time, which stay in the cache between them.
PIECE_VALUES = 1 << 18


class Difference(NamedTuple):
    codes: Array  # (rows, d) int8
    scales: Array  # (rows, spans(d)) float32


def spans(values: int) -> int:
    return -(-values // SPAN)


def _pieces(base: Array, scales: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
    """Each piece's columns and scales (rows, spans, 1), and room to work on it, seen both as (rows, columns)
    and as (rows, spans, SPAN). A short last span is padded with zeros."""
    xp, (rows, width) = library(base), base.shape
    step = max(1, PIECE_VALUES // (rows * SPAN)) if on_host(base) else spans(width)
    memory = xp.empty(rows * min(step, spans(width)) * SPAN, dtype=base.dtype, device=base.device)
    for first in range(0, spans(width), step):
        columns = slice(first * SPAN, min((first + step) * SPAN, width))
        count = columns.stop - columns.start
        room = memory[: rows * spans(count) * SPAN].reshape(rows, -1)
        room[:, count:] = 0
        yield columns, scales[:, first : first + step, None], room[:, :count], room.reshape(rows, -1, SPAN)


def _add(base: Array, codes: Array, by_span: Array, scale: Array, out: Array) -> None:
    """`by_span` is a view of `codes`. Two roundings, never one fused step: both ends need the same bits."""
    by_span *= scale
    library(base).add(base, codes, out=out)


@np.errstate(all="ignore")
def compress(vectors: Array, base: Array) -> tuple[Difference, Array]:
    """From float32 rows (rows, d), the difference to send, and what a receiver that holds `base` gets."""
    xp, (rows, width) = library(base), base.shape
    codes, received = xp.empty_like(base, dtype=xp.int8), xp.empty_like(base)
    scales = xp.empty((rows, spans(width)), dtype=base.dtype, device=base.device)
    for columns, scale, change, by_span in _pieces(base, scales):
        xp.subtract(vectors[:, columns], base[:, columns], out=change)
        peak = xp.maximum(xp.amax(by_span, axis=-1), -xp.amin(by_span, axis=-1))
        scale[..., 0] = peak / LARGEST_CODE + SMALLEST_SCALE
        by_span *= 1 / scale
        xp.round(by_span, out=by_span)
        codes[:, columns] = change
        _add(base[:, columns], change, by_span, scale, received[:, columns])
    return Difference(codes, scales), received


@np.errstate(all="ignore")
def restore(difference: Difference, base: Array, out: Array) -> float:
    """Returns a bound on the squared distance from `base`. The scales may be anything, and so may that."""
    for columns, scale, change, by_span in _pieces(base, difference.scales):
        change[...] = difference.codes[:, columns]
        _add(base[:, columns], change, by_span, scale, out[:, columns])
    # No code is beyond 128, and rounding a sum at most doubles a step.
    return SPAN * 256.0**2 * float(np.square(difference.scales, dtype=float).sum())
