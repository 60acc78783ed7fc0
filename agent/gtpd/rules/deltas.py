"""The neighbours' vectors less the agent's own, made a block of columns at a time.

A block stays in the cache while a rule works on it, and no copy of all the frames is ever held. Differences
are taken before any product, because the squares of nearly equal vectors cancel in float32. Blocks are numpy
arrays, whose calls and products cost less than torch's, unless the vectors are on an accelerator.
"""

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor

from gtpd.aggregators.arrays import Array, library, like, on_host, prefer_numpy
from gtpd.rules import numerics
from gtpd.rules.rule import Inbox

BLOCK_NUMBERS = 1 << 19
# Narrower blocks would spend their time on calls.
FEWEST_COLUMNS = 1 << 14


class NeighbourDeltas:
    def __init__(self, inbox: Inbox, own: Tensor) -> None:
        """`own` is (A, C, d)."""
        frames, self.own = inbox.frames, prefer_numpy(own)
        self._frames = prefer_numpy(frames) if isinstance(frames, Tensor) else list(map(prefer_numpy, frames))
        agents, channels, size = own.shape
        self._shape = (agents, channels, inbox.present.shape[1])
        width = max(FEWEST_COLUMNS, BLOCK_NUMBERS // prod(self._shape)) if on_host(own) else size
        # Of equal widths, each a whole number of cache lines.
        width = -(-size // (16 * -(-size // width))) * 16
        self._cuts = [slice(start, start + width) for start in range(0, size, width)]
        self._memory = prefer_numpy(own.new_empty(prod(self._shape) * width))
        self._absent: Array = None
        self._block = self._made(self._cuts[0])

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        """Each block (A, C, K, columns), valid until the next. Every pass starts where the last one ended."""
        yield self._cuts[0], self._block
        for columns in self._cuts[1:]:
            self._block = self._made(columns)
            yield columns, self._block
        self._cuts.reverse()

    def select(self, present: Array) -> None:
        """From now on, the other slots hold 0. They cannot be multiplied away: 0 × NaN is NaN."""
        if not present.all():
            self._absent = library(self.own).asarray(~present, device=self.own.device)
            self._block.swapaxes(1, 2)[self._absent] = 0

    def measure(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The squared norms (A, C, K), and the candidates (A, K) with finite ones, which it selects."""
        squares = torch.stack([numerics.squared_norms(block) for _, block in self]).sum(dim=0)
        largest = float(library(self.own).finfo(self.own.dtype).max)
        present = candidates & (squares <= largest).all(dim=1)
        self.select(present)
        return squares, present

    @np.errstate(all="ignore")
    def move(self, weights: Tensor) -> Tensor:
        """The agent's first channel (A, d), plus that channel's deltas with these weights (A, K)."""
        own, xp = self.own[:, 0], library(self.own)
        moved, shares = xp.empty_like(own), like(prefer_numpy(weights), own)
        for columns, block in self:
            xp.add(own[:, columns], numerics.weighted_sum(shares, block[:, 0]), out=moved[:, columns])
        return torch.as_tensor(moved)

    @np.errstate(all="ignore")
    def _made(self, columns: slice) -> Array:
        own, subtract = self.own[..., columns], library(self.own).subtract
        block = self._memory[: prod(self._shape) * own.shape[-1]].reshape(*self._shape, -1)
        if isinstance(self._frames, list):
            for slot, frame in enumerate(self._frames):
                subtract(frame[..., columns], own, out=block[:, :, slot])
        else:
            subtract(self._frames[..., columns].swapaxes(1, 2), own[:, :, None], out=block)
        if self._absent is not None:
            block.swapaxes(1, 2)[self._absent] = 0
        return block
