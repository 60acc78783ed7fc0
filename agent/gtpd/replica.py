"""One agent's mathematics: its rule and its flat_model, fed from frames. It runs off the event loop."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gtpd.aggregators.arrays import Array, squares
from gtpd.codecs.dense import Compressor, Payload
from gtpd.errors import RunError
from gtpd.limits import MAX_FRAME_NORM
from gtpd.plan import Plan
from gtpd.roster import tolerated
from gtpd.rounds.coins import CoinKeys, toss
from gtpd.rounds.machine import Close
from gtpd.rules.rule import Edges, Inbox, Rule, State, Step, Verdict
from gtpd.state.checkpoints import Checkpoint
from gtpd.training.flat_model import BUFFER, FlatModel


def _one_agent(slots: Iterable[float]) -> torch.Tensor:
    """Through numpy, which reads a list several times faster."""
    return torch.from_numpy(np.array([list(slots)]))


class Trainer:
    def __init__(
        self, plan: Plan, rule: Rule, flat_model: FlatModel, keys: CoinKeys, saved: Checkpoint | None = None
    ) -> None:
        self._plan = plan
        self._rule = rule
        self._flat_model = flat_model
        self.neighbours = [neighbour.index for neighbour in plan.neighbours]
        self._coin_keys = [keys.for_neighbour(n, shared=rule.shares_coins) for n in self.neighbours]
        weights = torch.tensor([[neighbour.weight for neighbour in plan.neighbours]], dtype=torch.float64)
        self._edges = Edges(torch.ones_like(weights, dtype=torch.bool), weights)
        self._no_frame = torch.zeros(()).expand(1, len(rule.channels), flat_model.size)
        self._state = rule.start(flat_model.decision().unsqueeze(0), self._edges)
        if saved:
            self._state |= {name: value for name, value in saved.state.items() if not name.startswith(BUFFER)}
            flat_model.restore_buffers(saved.state)
        self.step = self._step(saved.round + 1 if saved else 1)
        # The state between two rounds, which is what is safe to save at any moment.
        self.committed = self._commit(self._state)
        self.loss = torch.nan
        self._compressor = Compressor()

    def learn(self) -> None:
        self.loss, gradient = self._flat_model.gradient(self._rule.probe(self._state)[0])
        self._check("gradient", gradient)
        self._state = self._rule.absorb(self._state, gradient.unsqueeze(0), self.step)

    def frame(self) -> tuple[Payload, dict[int, int]]:
        """This round's payload, and each neighbour's tag. Call it once a round."""
        vectors = self._rule.publish(self._state).numpy()[0]
        self._check("frame", vectors)
        tags = self._rule.tags(self._state, self._edges).tolist()[0]
        if self._plan.rule.compresses(vectors.size):
            payload = self._compressor.payload(self.step.round, vectors)
        else:
            payload = Payload(vectors)
        return payload, dict(zip(self.neighbours, tags, strict=True))

    def combine(self, close: Close) -> Verdict:
        frames = [close.frames.get(neighbour) for neighbour in self.neighbours]
        inbox = Inbox(
            [torch.from_numpy(frame.vectors[None]) if frame else self._no_frame for frame in frames],
            present=_one_agent(frame is not None for frame in frames),
            coins=_one_agent(toss(key, close.round) for key in self._coin_keys),
            tags=_one_agent(frame.tag if frame else 0 for frame in frames),
            renewed=_one_agent(neighbour in close.renewed for neighbour in self.neighbours),
        )
        edges = self._edges
        if close.denied:
            edges = replace(edges, planned=_one_agent(n not in close.denied for n in self.neighbours))
        state, verdict = self._rule.combine(self._state, inbox, edges, self.step)
        if close.anchors and self._rule.rejoins:
            state = self._rejoined(state, close)
        self._check("model", state["decision"])
        self._state, self.step = state, self._step(close.following, close.following - close.round - 1)
        self.committed = self._commit(state)
        return verdict

    def _rejoined(self, state: State, close: Close) -> State:
        others = torch.from_numpy(np.stack([frame.vectors for frame in close.anchors]))
        liars = tolerated(len(set(self.neighbours) - close.denied))
        return state | {
            channel: rejoin(state[channel][0], others[:, position], liars).unsqueeze(0)
            for position, channel in enumerate(self._rule.channels)
            if channel in state
        }

    def _step(self, round: int, skipped: int = 0) -> Step:
        return Step(round, self._plan.rule.step_size_at(round, self._plan.rounds), skipped)

    def _commit(self, state: State) -> Checkpoint:
        lasting = {name: tensor for name, tensor in state.items() if name not in self._rule.transient}
        return Checkpoint(self.step.round - 1, lasting | self._flat_model.buffers())

    def _check(self, what: str, values: Array) -> None:
        if not squares(values).sum() <= MAX_FRAME_NORM**2:
            raise RunError(
                f"{self._plan.name} diverged: its {what} in round {self.step.round} is not finite, or above "
                f"{MAX_FRAME_NORM:.0e}; lower rule.step_size, or check its data (its checkpoint is kept)"
            )


def rejoin(own: Tensor, others: Tensor, liars: int) -> Tensor:
    """Moves each coordinate of `own` (d,) half as far as more than `liars` of `others` (n, d) call for.
    So it stays between its old value and an honest neighbour's."""
    ordered = others.sort(dim=0).values
    low, high = ordered[liars], ordered[-1 - liars]
    # Not all the way: a copy of a neighbour's frame would be taken for an echo.
    return own.lerp(own.clamp(torch.minimum(low, high), torch.maximum(low, high)), 0.5)
