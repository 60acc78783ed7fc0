"""The rule's rounds for all agents, over links that may lose frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gtpd.aggregators.arrays import prefer_numpy
from gtpd.codecs.quantisation import compress
from gtpd.rounds.coins import CoinKeys
from gtpd.rounds.mailbox import MAX_AGE
from gtpd.rules.rule import Edges, Inbox, Rule, State, Step, Verdict
from gtpd.state.history import Pace, Record
from gtpd.state.records import CountSketch, RecordBuilder
from gtpd_lab.simulation.coalition import Coalition, sound
from gtpd_lab.simulation.wiring import Wiring

# The rule is called for as many agents at a time as have this many numbers in their inboxes, so that its
# temporaries stay in the cache however large the model is.
BLOCK_NUMBERS = 1 << 22


@dataclass
class Block:
    rows: slice
    edges: Edges
    state: State
    tally: RecordBuilder
    vectors: Tensor  # (agents, K, C, d) the newest frame in each slot
    verdict: Verdict = field(init=False)  # of the last round


class GossipSimulation:
    def __init__(
        self,
        rule: Rule,
        wiring: Wiring,
        coalition: Coalition,
        initial: Tensor,
        keys: Mapping[int, CoinKeys] | None,
    ) -> None:
        self._rule, self._wiring, self._coalition = rule, wiring, coalition
        run = wiring.federation.run
        self._coins = wiring.coins(keys, shared=rule.shares_coins)
        self._senders = wiring.table(
            lambda plan, other: coalition.sender(plan.index, other.index), torch.int64
        )
        self._frame_loss = run.simulation.frame_loss
        self._random = np.random.default_rng([run.seed, 1])
        self._ages = torch.full_like(self._senders, MAX_AGE)
        self._sent: Tensor | None = None

        inbox = torch.Size([wiring.slots, len(rule.channels), len(initial)])
        size, sketch = max(1, BLOCK_NUMBERS // inbox.numel()), CountSketch(len(initial), run.seed)
        self._blocks = []
        for first in range(0, len(wiring.plans), size):
            rows = slice(first, first + size)
            edges, neighbours = wiring.edges(rows), wiring.neighbours[rows]
            state = rule.start(initial.repeat(len(neighbours), 1), edges)
            vectors = initial.new_zeros(len(neighbours), *inbox)
            self._blocks.append(Block(rows, edges, state, RecordBuilder(neighbours, sketch), vectors))

    @property
    def decisions(self) -> Tensor:
        return self._gather(lambda block: block.state["decision"])

    @property
    def points(self) -> Tensor:
        """Where the next gradients are to be taken."""
        return self._gather(lambda block: self._rule.probe(block.state))

    def advance(self, gradients: Tensor, losses: Tensor, step: Step) -> None:
        rule = self._rule
        for block in self._blocks:
            block.state = rule.absorb(block.state, gradients[block.rows], step)
        frames = _joined(self._coalition.layers(self._published(), rule.channels, step))
        tags = self._gather(lambda block: rule.tags(block.state, block.edges)).take(self._wiring.opposite)
        arrived = self._arrivals(frames)
        self._ages = torch.where(arrived, 0, self._ages + 1)
        present = self._wiring.planned & (self._ages <= (MAX_AGE if rule.reuses_frames else 0))
        coins, renewed = self._coins(step.round), torch.zeros_like(present)
        for block in self._blocks:
            rows = block.rows
            # Only a frame that may still be used is worth saving from being overwritten.
            held = present[rows] & ~arrived[rows]
            stale = block.vectors[held] if held.any() else None
            torch.index_select(frames, 0, self._senders[rows].flatten(), out=block.vectors.flatten(0, 1))
            if stale is not None:
                block.vectors[held] = stale
            inbox = Inbox(block.vectors, present[rows], coins[rows], tags[rows], renewed[rows])
            block.state, block.verdict = rule.combine(block.state, inbox, block.edges, step)
            block.tally.add(block.verdict, losses[rows].tolist())

    def close(self, round: int, metrics: Sequence[Mapping[str, float]], pace: Pace) -> list[Record]:
        return [
            record
            for block in self._blocks
            for record in block.tally.close(
                round, block.state["decision"], block.verdict, metrics[block.rows], pace
            )
        ]

    def _published(self) -> Tensor:
        """The frames (A, C, d) as they arrive. A daemon sends a neighbour that missed a frame the same
        rounded values in full, so they do not depend on the receiver."""
        frames = self._gather(lambda block: self._rule.publish(block.state))
        if self._sent is not None and self._rule.settings.compresses(frames[0].numel()):
            _, received = compress(*(prefer_numpy(both.flatten(0, 1)) for both in (frames, self._sent)))
            frames = torch.as_tensor(received).view_as(frames)
        self._sent = frames
        return frames

    def _arrivals(self, frames: Tensor) -> Tensor:
        lost = torch.from_numpy(self._random.random(self._senders.shape) < self._frame_loss).to(frames.device)
        # Liars are punctual: their frames are never lost.
        return sound(frames)[self._senders] & (~lost | self._wiring.byzantine)

    def _gather(self, part: Callable[[Block], Tensor]) -> Tensor:
        return _joined([part(block) for block in self._blocks])


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]
