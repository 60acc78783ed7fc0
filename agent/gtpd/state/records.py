"""Turns rounds into records, for one agent or for many at once."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gtpd.aggregators.arrays import to_numpy
from gtpd.rules.rule import Verdict
from gtpd.state.digests import joint_digest, tensor_digests
from gtpd.state.history import EdgeRecord, Pace, Record

# A norm is estimated to about 6%.
SKETCH_SIZE = 128
# A vector is read a piece at a time, so that no copy of it is made.
SKETCH_PIECE = 1024 * SKETCH_SIZE


def model_digest(weights: Mapping[str, Tensor], model: nn.Module) -> str:
    """What `gtpd verify` would print for these saved weights of the model: its buffers are left out."""
    names = weights.keys() & {name for name, _ in model.named_parameters(remove_duplicate=False)}
    return joint_digest(tensor_digests({name: weights[name] for name in names}), names).hex()


class CountSketch:
    """A count sketch: linear, and keeps squared norms in expectation."""

    def __init__(self, size: int, seed: int) -> None:
        random = torch.Generator().manual_seed(seed)
        self._signs = torch.randint(2, (size,), generator=random, dtype=torch.int8) * 2 - 1

    def of_rows(self, vectors: Tensor) -> list[list[float]]:
        # Agents that share one vector share its sketch.
        return [self(vectors[0])] * len(vectors) if vectors.stride(0) == 0 else list(map(self, vectors))

    def __call__(self, vector: Tensor) -> list[float]:
        if vector.stride(0) == 0 and not vector[0]:
            return [0.0] * SKETCH_SIZE
        self._signs = self._signs.to(vector.device)
        sums = vector.new_zeros(SKETCH_SIZE)
        for start in range(0, len(vector), SKETCH_PIECE):
            signed = vector[start : start + SKETCH_PIECE] * self._signs[start : start + SKETCH_PIECE]
            sums += pad(signed, (0, -len(signed) % SKETCH_SIZE)).view(-1, SKETCH_SIZE).sum(dim=0)
        return [float(f"{value:.8g}") for value in sums.tolist()]


class RecordBuilder:
    """Sums the verdicts since the last record."""

    def __init__(self, neighbours: Sequence[Sequence[int]], sketch: CountSketch) -> None:
        """`neighbours` names each agent's slots."""
        self._neighbours = neighbours
        self._sketch = sketch
        self._rounds = 0
        self._edges = self._loss = np.zeros(())

    def add(self, verdict: Verdict, loss: Sequence[float]) -> None:
        # numpy's calls are cheaper than torch's.
        present, kept, trust, clip = map(
            to_numpy, (verdict.present, verdict.kept, verdict.trust, verdict.clip)
        )
        weight = np.where(kept, clip.sum(axis=-1) / clip.shape[-1], 0.0)
        self._edges = self._edges + np.array([present, kept, np.where(present, trust, 0.0), weight], float)
        self._loss = self._loss + loss
        self._rounds += 1

    def close(
        self, round: int, decisions: Tensor, last: Verdict, metrics: Sequence[Mapping[str, float]], pace: Pace
    ) -> list[Record]:
        """One record for each agent; the sums then start again."""
        models, corrections = map(self._sketch.of_rows, (decisions, last.correction))
        records = [
            Record(
                round=round,
                rounds_run=self._rounds,
                pace=pace,
                loss=self._loss[agent].item() / self._rounds,
                metrics=dict(metrics[agent]),
                decision_sketch=models[agent],
                correction_sketch=corrections[agent],
                edges={
                    neighbour: EdgeRecord(heard=heard, kept=kept, trust=trust, weight=weight)
                    for neighbour, (heard, kept, trust, weight) in zip(
                        neighbours, self._edges[:, agent].T.tolist(), strict=False
                    )
                },
            )
            for agent, neighbours in enumerate(self._neighbours)
        ]
        self._rounds = 0
        self._edges = self._loss = np.zeros(())
        return records
