"""Tells initial values that two processors rounded differently from those of another model."""

import hashlib
import math

import numpy as np
import torch
from torch import Tensor, nn

BUCKETS = 4
BLOCK = 1 << 16
# As a share of a tensor's norm. Processors differ by about a millionth, or by a step of a narrower type.
TOLERANCE = 1e-4


class InitialValues:
    """A count sketch of each parameter, so that two sketches are about as far apart as their tensors."""

    def __init__(self, model: nn.Module) -> None:
        parameters = list(model.parameters())
        self._sketches = np.zeros((len(parameters), BUCKETS), "<f4")
        # Training makes the trainable ones alike. Nothing would mend a frozen one, so it has no tolerance.
        self._tolerances = np.zeros(len(parameters))
        for position, parameter in enumerate(parameters):
            if parameter.requires_grad and parameter.is_floating_point():
                self._sketches[position] = _sketch(parameter, position)
                self._tolerances[position] = max(TOLERANCE, torch.finfo(parameter.dtype).eps)

    def __bytes__(self) -> bytes:
        return self._sketches.tobytes()

    @property
    def figure(self) -> str:
        """One number to which every tensor adds alike, with too few digits for a processor to change it."""
        sketches = np.nan_to_num(self._sketches).astype(float)
        return f"{(sketches.sum(axis=1) / np.linalg.norm(sketches, axis=1).clip(1e-30)).sum():.2f}"

    @np.errstate(all="ignore")
    def close_to(self, theirs: bytes) -> set[int]:
        """The positions of the parameters in which another agent's differ by no more than rounding."""
        if len(theirs) != self._sketches.nbytes:
            return set()
        ours = self._sketches.astype(float)
        other = np.frombuffer(theirs, "<f4").reshape(ours.shape).astype(float)
        # Both sides must come to the same answer, so the scale is that of the two together.
        apart, scale = (np.linalg.norm(each, axis=1) for each in (ours - other, (ours + other) / 2))
        return set(np.flatnonzero(apart < self._tolerances * scale).tolist())


@np.errstate(all="ignore")
def _sketch(parameter: Tensor, position: int) -> np.ndarray:
    sums = np.zeros(BUCKETS)
    for number, block in enumerate(torch.split(parameter.detach().reshape(-1), BLOCK)):
        values = block.to("cpu", torch.float64).numpy()
        # From a hash, since a library's generator may change between its releases.
        bits = hashlib.shake_128(b"%d/%d" % (position, number)).digest(math.ceil(len(values) / 8))
        signed = values * (1.0 - 2.0 * np.unpackbits(np.frombuffer(bits, np.uint8), count=len(values)))
        sums += [signed[bucket::BUCKETS].sum() for bucket in range(BUCKETS)]
    return sums
