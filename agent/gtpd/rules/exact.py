"""What all agents of `gt-pd-c` do with the votes, and must do to the last bit.

It is exact or elementwise, so the same ballots and updates give the same bits on every processor.
"""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Weights = NDArray[np.uint8]

FULL_WEIGHT = 255
OUTER_STEP_SIZE, OUTER_MOMENTUM = 1.3, 0.4
# Anything smaller stays in the residual. Times a weight, it is still far from a denormal.
LEAST_VALUE = 2.0**-60
# Without their signs, floats are ordered as their bits are, with infinity and NaN last.
MAGNITUDE, INFINITY = 0x7FFFFFFF, 0x7F800000
LEAST_BITS = int(np.float32(LEAST_VALUE).view(np.int32))
# Values at a time, so that temporaries stay in the cache.
BLOCK = 1 << 15


def median_votes(ballots: Weights) -> Weights:
    """For each member, the largest weight that more than half of the ballots (b, n) give it."""
    voters, members = ballots.shape
    # Liars could be most of fewer than 2f + 1 ballots. The rows that make up that number give no weight.
    padded = np.pad(ballots, ((0, max(0, 2 * ((members - 1) // 2) + 1 - voters)), (0, 0)))
    median: Weights = np.sort(padded, axis=0)[(len(padded) - 1) // 2]
    return median


def outer_step(decision: Vector, velocity: Vector | None, mean_update: Vector) -> None:
    """In place. With a velocity, Nesterov's step: v = μ v + ū, then x −= η (ū + μ v)."""
    if velocity is None:
        decision -= mean_update
        return
    retention, scratch = np.float32(OUTER_MOMENTUM), np.empty(min(BLOCK, len(decision)), np.float32)
    for start in range(0, len(decision), BLOCK):
        x, v, u = (vector[start : start + BLOCK] for vector in (decision, velocity, mean_update))
        move = scratch[: len(x)]
        v *= retention
        v += u
        v *= np.abs(v, out=move) >= LEAST_VALUE
        np.multiply(v, retention, out=move)
        move += u
        move *= np.float32(OUTER_STEP_SIZE)
        x -= move


def median_slice(slices: list[Vector], counts: list[int]) -> Vector:
    """The lower median of each coordinate, where `counts` agents hold each slice."""
    total, most = sum(counts), max(counts)
    if 2 * most > total:
        return slices[counts.index(most)].copy()
    # Sorted as integers, since a sort of floats may put either zero first, and may rewrite a NaN.
    keys = np.repeat(_ordered(np.stack(slices, axis=1).view(np.int32)), counts, axis=1)
    keys.sort()
    return _ordered(keys[:, (total - 1) // 2]).view(np.float32)


def _ordered(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Turns the bits of floats into integers in the same order, and back."""
    return bits ^ (bits >> 31 & MAGNITUDE)
