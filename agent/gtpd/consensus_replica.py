"""A round of `gt-pd-c`, written once: the local update, then the codec, then the votes and the common step.

A driver calls `publish`, `vote` and `combine`. A daemon drives one agent, and a simulation many that hold the
same bits: in the shapes, A is those agents, n the members and d the parameters. The state changes in place.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import xxhash
from torch import Tensor

from gtpd.aggregators.arrays import Small, to_numpy
from gtpd.codecs.dense import FLOAT
from gtpd.codecs.updates import MOST_DENSE, DenseUpdates, UpdateCodec
from gtpd.errors import RunError
from gtpd.plan import Plan
from gtpd.replica import LocalUpdate, diverged
from gtpd.roster import CoinKeys, Roster, derive_key, toss
from gtpd.rounds.transcript import Claims
from gtpd.rounds.voting import Tally
from gtpd.rules.consensus import Flags, Judge, Votes
from gtpd.rules.exact import FULL_WEIGHT, Vector, median_slice, outer_step
from gtpd.rules.rule import Channel, Checkpoint, Step, Verdict, make_step, update_momentum
from gtpd.rules.settings import MOMENTUM, RuleSettings
from gtpd.training.flat_model import FlatModel
from gtpd.training.local_update import LocalTraining

CHANNELS: tuple[Channel, ...] = ("decision", "tracker")
# An agent whose state differs is sent all of ours in this many rounds, or fewer if the model is small.
MOST_SLICES, SMALLEST_SLICE = 16, 1 << 16
# How many values tell how far two models are apart, and how far a round moves one.
PROBE_VALUES, PACE_VALUES = 64, 4096
PACE_RETENTION = 0.9


def update_codec(size: int, compression: str) -> UpdateCodec:
    """The value "int8" is how a run file that names no rule asks for compression, so it too means sparse."""
    if compression == "none" or (compression == "auto" and size <= MOST_DENSE):
        return DenseUpdates(size)
    # numba is slow to import and large, and a small model has no use for it.
    from gtpd.codecs.sparse import SparseUpdates

    return SparseUpdates(size)


class ConsensusReplica:
    def __init__(
        self,
        settings: RuleSettings,
        rounds: int,
        rosters: Sequence[Roster],
        initial: Vector,
        local_update: LocalUpdate,
        local_steps: int,
    ) -> None:
        """Each roster lists all the members. `initial` is taken over. With no `local_steps`, an update is one
        step of the rule's own momentum SGD."""
        self._settings, self._rounds, self._local_steps = settings, rounds, local_steps
        self._local_update = local_update
        self._coin_keys = [roster.coin_keys(shared=False) for roster in rosters]
        self._sketch_key = int.from_bytes(derive_key(rosters[0].keys.secret, "sketch")[:8])
        self.members, size = len(rosters[0].neighbours), len(initial)
        self.codec = update_codec(size, settings.compression)
        self._judge = Judge(self.members)
        self.decision = initial
        self.residuals = np.zeros((len(rosters), size), np.float32)
        # The outer momentum is common to all. One SGD step has momentum enough in each agent's own.
        self.velocity = np.zeros_like(initial) if local_steps else None
        self._momentum = torch.zeros(0)
        self._scratch: Vector | None = None
        self.step = self._step(1)
        self.losses: Sequence[float] = [torch.nan] * len(rosters)
        # For each member: the rounds in which its update counted, and the sum of its shares of the weight.
        self.counted, self.shares = np.zeros(self.members, np.int64), np.zeros(self.members)
        self.applied = 0

    def publish(self) -> list[bytes]:
        """Each agent's update. What the codec leaves out stays in its residual, and is sent later."""
        points = torch.from_numpy(self.decision).expand(len(self.residuals), -1)
        self.losses, changes = self._local_update(points, self.step)
        if not self._local_steps:
            before = self._momentum if self._momentum.numel() else changes
            self._momentum = update_momentum(before, changes, MOMENTUM, self.step)
            changes = self._momentum * self.step.size
        own = np.ascontiguousarray(to_numpy(changes), np.float32)
        self.residuals += own
        self._scratch = own[0]
        return [self.codec.encode(residual) for residual in self.residuals]

    def vote(self, updates: Mapping[int, bytes], drift: Small | None = None) -> Votes:
        """On the updates, by author. Each agent tosses its own coins, so `weights` and `kept` are (A, n)."""
        sketched = {n: self.codec.sketch(update, self._sketch_key) for n, update in updates.items()}
        sketches = np.zeros((self.members, max(map(len, sketched.values()), default=1)), np.float32)
        present = np.zeros(self.members, bool)
        for member, sketch in sketched.items():
            sketches[member], present[member] = sketch, True
        coins = np.array([[toss(key, self.step.round) for key in keys] for keys in self._coin_keys])
        drift = np.zeros(self.members) if drift is None else drift
        return self._judge.vote(sketches, present, drift, coins, self.step.round)

    def combine(self, updates: Mapping[int, tuple[bytes, int]]) -> Vector:
        """Steps by the mean of the updates with their agreed weights, and returns that mean."""
        mean, self._scratch = np.empty_like(self.decision) if self._scratch is None else self._scratch, None
        mean[:] = 0
        # What is left of a clipped update must not be scaled up again if it is all that there is.
        total = max(FULL_WEIGHT, sum(weight for _, weight in updates.values()))
        for member, (update, weight) in sorted(updates.items()):
            self.codec.add(update, weight / total, mean)
            self.counted[member] += 1
            self.shares[member] += weight / total
        outer_step(self.decision, self.velocity, mean)
        self.applied += 1
        self.step = self._step(self.step.round + 1)
        return mean

    def _step(self, round: int) -> Step:
        return make_step(self._settings, round, self._rounds, self._local_steps)


def verdict_of(votes: Votes, present: Flags, slots: Sequence[Sequence[int]], size: int) -> Verdict:
    """For the records. `present` is (A, n), and `slots` are each agent's neighbours."""
    rows = np.array(slots)
    heard, kept = (np.take_along_axis(flags, rows, axis=1) for flags in (present, votes.kept & present))
    # One weight serves the whole update, so it is shown on both channels.
    clip = votes.clip.prod(axis=-1, keepdims=True).repeat(len(CHANNELS), axis=-1)
    columns = heard, votes.scores[rows], votes.trust[rows], kept, clip[rows]
    # No agent's tracker departs from the mean update.
    return Verdict(*[*map(torch.from_numpy, columns), torch.zeros(()).expand(len(rows), size)])


class AgentConsensusReplica(ConsensusReplica):
    """A real agent's: it may be saved, fall out of step, or diverge. It runs off the event loop."""

    def __init__(self, plan: Plan, model: FlatModel, keys: CoinKeys, saved: Checkpoint | None = None) -> None:
        def local_update(points: Tensor, step: Step) -> tuple[list[float], Tensor]:
            loss, change = self.training.update(points[0], step)
            return [loss], change.unsqueeze(0)

        self.training, self._name = LocalTraining(plan, model), plan.name
        steps = self.training.local_steps if self.training.takes_steps else 0
        roster = Roster(plan.index, range(plan.agents), keys)
        super().__init__(plan.rule, plan.rounds, [roster], model.decision().numpy(), local_update, steps)
        self._slices = min(MOST_SLICES, -(-model.size // SMALLEST_SLICE))
        self.slice_bytes = FLOAT.itemsize * len(self._common) * -(-model.size // self._slices)
        # What each member says of its rows, or -1.
        self.rows = np.full(self.members, -1, np.int64)
        self._pace, self._streak = 0.0, 0
        # The round's update, once made. A restart sends it again, so the optimiser takes no step twice.
        self._pending: bytes | None = None
        self._intact = True
        if saved:
            self._restore(saved)

    def update(self) -> bytes:
        if self._pending is None:
            self._intact = False
            [self._pending] = self.publish()
            if self.codec.fault(self._pending):
                raise RunError(diverged(self._name, "update", self.step.round, bool(self._local_steps)))
            self._intact = True
        return self._pending

    def claims(self) -> Claims:
        # A liar may claim any state, so the checksum need only tell honest ones apart.
        state = xxhash.xxh3_128()
        for vector in self._common:
            state.update(vector.data)
        return Claims(state.digest(), self._probe().tobytes(), self._streak, self.training.rows)

    def drift(self, claims: Mapping[int, Claims], own: Claims) -> Small:
        """How far each member's model is from the median one, in rounds' worth of movement."""
        drift = np.zeros(self.members)
        if self._pace and any(each.state != own.state for each in claims.values()):
            probes = {n: _floats(each.probe, len(own.probe)) for n, each in claims.items()}
            usable = [probe for probe in probes.values() if probe is not None]
            median = median_slice(usable, [1] * len(usable)).astype(float)
            for member, probe in probes.items():
                distance = np.inf if probe is None else np.sqrt(np.square(probe - median).mean())
                drift[member] = distance / self._pace
        return drift

    def slice(self) -> bytes:
        return b"".join(part.data for part in self._slice())

    def close(self, tally: Tally) -> None:
        """Ends the round as the voting machine says."""
        self._mend(tally)
        for member, claims in tally.claims.items():
            self.rows[member] = -1 if claims.rows is None else min(claims.rows, np.iinfo(np.int64).max)
        if tally.updates is not None:
            mean = self.combine(tally.updates)[:: max(1, len(self.decision) // PACE_VALUES)]
            moved = float(np.sqrt(np.square(mean, dtype=float).mean()))
            self._pace = max(moved, PACE_RETENTION * self._pace + (1 - PACE_RETENTION) * moved)
        unbroken = tally.updates is not None and tally.following == tally.round + 1
        self._streak = self._streak + 1 if unbroken else 0
        self.step, self._pending, self._scratch = self._step(tally.following), None, None

    def adopt(self, decision: Vector, round: int) -> None:
        """Takes the model that the members agreed on after `round`."""
        self.decision, self.step, self._pending = decision.copy(), self._step(round + 1), None

    def checkpoint(self) -> Checkpoint | None:
        """It shares the state's memory. None if a local update has failed half way."""
        if not self._intact:
            return None
        arrays = self._lasting() | {"counts": np.array([self.applied, self._streak])}
        if self._pending is not None:
            arrays["pending"] = np.frombuffer(self._pending, np.uint8).copy()
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Checkpoint(self.step.round - 1, tensors | {"momentum": self._momentum} | self.training.state())

    @property
    def _common(self) -> list[Vector]:
        """What all agents should hold alike."""
        return [self.decision] if self.velocity is None else [self.decision, self.velocity]

    def _lasting(self) -> dict[str, np.ndarray]:
        tallies = {"counted": self.counted, "shares": self.shares, "rows": self.rows}
        return (
            dict(zip(("decision", "velocity"), self._common, strict=False))
            | {"residual": self.residuals}
            | tallies
        )

    def _restore(self, saved: Checkpoint) -> None:
        for name, array in self._lasting().items():
            # A task that has gained an optimiser has no velocity yet.
            if name in saved.state:
                array[...] = saved.state[name].numpy()
        self.applied, self._streak = saved.state["counts"].tolist()
        self._momentum, self.step = saved.state["momentum"], self._step(saved.round + 1)
        if "pending" in saved.state:
            self._pending = saved.state["pending"].numpy().tobytes()
        self.training.restore(saved.state)

    def _probe(self) -> Vector:
        stride = -(-len(self.decision) // PROBE_VALUES)
        return self.decision[self.step.round % stride :: stride]

    def _slice(self) -> list[Vector]:
        width, turn = -(-len(self.decision) // self._slices), self.step.round % self._slices
        return [vector[turn * width : (turn + 1) * width] for vector in self._common]

    def _mend(self, tally: Tally) -> None:
        """The round's slice becomes the median of the voters'. Steps are elementwise, so it stays alike."""
        if not tally.slices:
            return
        parts = self._slice()
        own = np.concatenate(parts)
        others = [(_floats(values, own.nbytes), count) for values, count in tally.slices]
        slices = [own, *(own if values is None else values for values, _ in others)]
        median = median_slice(slices, [tally.own_count, *(count for _, count in others)])
        for part, mended in zip(parts, np.split(median, len(parts)), strict=True):
            part[:] = mended


def _floats(data: bytes, length: int) -> Vector | None:
    """A peer's values, if they are as many as ours and finite."""
    values = np.frombuffer(data, FLOAT) if len(data) == length else None
    return values if values is not None and np.isfinite(values).all() else None
