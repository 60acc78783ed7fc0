"""Lets one step size suit every table.

A step is stable only while the loss curves gently, and scaled columns do not ensure that: a hundred
correlated ones curve it a hundred times as much along what they share, and so does one wild row along
itself. So each agent shortens its own gradient along those directions, and gives those rows less weight.
Neither looks at the labels, and neither changes what the model computes.
"""

import torch
from torch import Tensor

# The rows from which the steep directions are found.
SAMPLE_ROWS = 1024
# A row of the sample counts as no longer than this many times the median one.
LONGEST_ROW = 3.0


class Preconditioner:
    def __init__(self, sample: Tensor, steepest: float, batch_size: int, device: torch.device) -> None:
        """`steepest` is the largest second moment, in any direction of the inputs, that is left alone."""
        lengths = sample.norm(dim=1, keepdim=True)
        longest = LONGEST_ROW * lengths.median().clamp(min=1)
        sample = sample * (longest / lengths).clamp(max=1) / len(sample) ** 0.5
        _, deviations, directions = torch.linalg.svd(sample.double(), full_matrices=False)
        steep = deviations.square() > steepest
        self._directions = directions[steep].float().to(device)
        self._cuts = (1 - steepest / deviations[steep].square()).float().to(device)
        self._heaviest = steepest * batch_size / 2

    def shorten(self, vectors: Tensor) -> Tensor:
        """For the gradient of the first layer's weights, whose last axis is the inputs'."""
        return torch.addmm(vectors, (vectors @ self._directions.T) * self._cuts, self._directions, alpha=-1)

    def weights(self, inputs: Tensor) -> Tensor:
        """For each row of a batch: 1, unless it alone would curve the batch's loss too much."""
        curvatures = (self.shorten(inputs) * inputs).sum(dim=1)
        return curvatures.div(self._heaviest).clamp(min=1).reciprocal()
