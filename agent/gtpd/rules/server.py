"""`server`: robust distributed SGD. One shared model is stepped by an aggregate of all workers' vectors.

It has no edges, so it is not a `Rule`, and only a simulation can run it.
"""

import numpy as np
import torch
from torch import Tensor

from gtpd.aggregators.arrays import finite_rows
from gtpd.aggregators.batched import results
from gtpd.rules.rule import Step, update_momentum
from gtpd.rules.settings import ServerSettings


class Server:
    def __init__(self, settings: ServerSettings, workers: int, liars: int | None = None) -> None:
        """`workers` includes the `liars`, whose number only `faulty = "oracle"` reads."""
        settings.check(workers - 1, liars)
        self.settings = settings
        self.faulty = settings.faulty_among(workers - 1, liars)

    def absorb(self, momentum: Tensor, gradients: Tensor, step: Step) -> Tensor:
        """What honest workers send (n, d), from what they sent last and their new gradients."""
        return update_momentum(momentum, gradients, self.settings.momentum, step)

    def step(self, decision: Tensor, vectors: Tensor, step: Step, coins: Tensor | None = None) -> Tensor:
        """The next model (d,). A silent worker's row holds NaN, and counts as one of the f; more than f of
        them make the model NaN. Bucketing needs `coins` (n,)."""
        pipeline = self.settings.pipeline
        heard = np.flatnonzero(finite_rows(vectors))
        hidden = self.faulty - (len(vectors) - len(heard))
        if hidden < 0:
            return torch.full_like(decision, torch.nan)
        if pipeline.before == "bucketing":
            if coins is None:
                raise ValueError("bucketing needs a coin for each worker")
            heard = heard[coins.numpy(force=True)[heard].argsort()]
        rows = vectors if np.array_equal(heard, np.arange(len(vectors))) else vectors[heard]
        return decision.sub(results(pipeline, rows.unsqueeze(0), hidden)[0], alpha=step.size)
