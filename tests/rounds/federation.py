"""Whole runs of `gt-pd-c` on a fake network, with a fake clock. A seed is one history.

Each site is the daemon's own exchange with a real replica. Only the streams, the clock, the keys and the disk
are fakes, and the coroutines are stepped by hand.
"""

import heapq
import itertools
import math
import random
import types
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from gtpd import agent_consensus_replica
from gtpd.agent_consensus_replica import AgentConsensusReplica
from gtpd.daemon import consensus, exchange
from gtpd.daemon.consensus import ConsensusExchange
from gtpd.errors import RunError
from gtpd.net.link import Traffic
from gtpd.roster import CoinKeys
from gtpd.rounds.agreement import Certified, Decided, Failed
from gtpd.rounds.endorsements import subject_of
from gtpd.rounds.quorums import Quorums
from gtpd.rounds.transcript import ROUNDS_AHEAD, ROUNDS_BEHIND
from gtpd.rules.rule import Checkpoint
from gtpd.state.status import NeighbourStatus, Status
from gtpd.training.flat_model import FlatModel
from gtpd.training.task import Task
from gtpd.v1.agreement_pb2 import Contribution
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import parse_run
from tests.rounds.ending import MANIFEST, FakeKeyring

SIZE, SLICES = 12, 3
Fake = types.SimpleNamespace


@cache
def plans(members, momentum):
    """`[timing]` is untouched."""
    table = {"network": {"agents": members}, "rule": {"name": "gt-pd-c"}}
    if momentum:
        table["training"] = {"optimizer": "sgd", "local_steps": 1, "learning_rate": 0.05}
    else:
        table["rule"]["step_size"] = 0.05
    federation = lay_out(parse_run(table, (), source="test", folder=Path()))
    return [federation.plan(index) for index in range(members)]


@types.coroutine
def pause(until, *, wakeable):
    yield until, wakeable


class Streams:
    """In place of the mesh."""

    def __init__(self, index, credentials, addresses, settings, listener):
        self.site, self.refusals, self.locate = credentials.site, Fake(counts={}), None

    def send(self, neighbour, packets):
        self.site.send(neighbour, packets)

    def traffic(self, neighbour):
        return Traffic()


class SteppedExchange(ConsensusExchange):
    def __init__(self, site, *arguments):
        self.site = site
        super().__init__(*arguments)
        self._changed = Fake(set=site.wake)

    async def compute(self, work, *arguments):
        self._busy = 0.0
        result = work(*arguments)
        await pause(self.site.world.now + self._busy, wakeable=False)
        return result

    def _update(self):
        self._busy = self.site.work(self.replica.step.round)
        return super()._update()

    async def _next_event(self, until):
        assert self.site.world.now < until < math.inf
        await pause(until, wakeable=True)


class Site:
    exchange_class = SteppedExchange
    # It stands for its own state folder too.
    log = "its log"

    def __init__(self, world, index):
        self.world, self.index = world, index
        self.plan = plans(world.members, world.momentum)[index].model_copy(update={"rounds": world.rounds})
        self.initial = torch.zeros(SIZE)
        self.work = lambda round: world.work * world.random.uniform(0.8, 1.2)
        self.evaluation = 0.0
        # What the disk holds.
        self.saved, self.endorsements, self.proofs = None, [], {}
        # By round: the state after it, and what to do then.
        self.states, self.after = {}, {}
        self.exchange = self.outcome = self.ended_at = self._task = None
        self._turn, self._wakeable, self._frozen_until = 0, False, 0.0

    @property
    def alive(self):
        return self._task is not None

    def start(self):
        plan, index = self.plan, self.index
        centre = torch.from_numpy(np.random.default_rng(index).normal(1, 0.3, SIZE).astype(np.float32))
        model = torch.nn.ParameterList([self.initial.clone()])
        task = Task(model, [centre], loss=lambda model, centre: (model[0] - centre).square().sum())
        self.replica = AgentConsensusReplica(
            plan, FlatModel(task), CoinKeys({}, b"%d" % index), _copy(self.saved)
        )
        credentials = Fake(site=self, key=None, certificate=None, authority=None)
        enrolled = Fake(plan=plan, identity=Fake(credentials=credentials), folder=self)
        views = [NeighbourStatus(neighbour.index, neighbour.name) for neighbour in plan.neighbours]
        self.status = Status(index, plan.name, plan.rule.name, plan.rounds, [], views)
        self.exchange = self.exchange_class(
            self, enrolled, Fake(hello=None, size=SIZE), self.status, self.replica
        )
        self.outcome, self._task, self._wakeable = None, self._run(), False
        self._resume_at(self.world.now)
        for other in self.world.sites:
            if other is not self:
                self.world.at(
                    self.world.now + self.world.delay(index, other.index), self.world.join, self, other
                )

    def stop(self):
        if self.alive:
            self._task.close()
            self._task, self._turn = None, self._turn + 1
            for other in self.world.sites:
                self.world.part(self, other)

    def freeze(self, seconds):
        self._frozen_until = self.world.now + seconds

    def send(self, neighbour, packets):
        self.world.send(self.index, neighbour, packets)

    def when_awake(self, action, *arguments):
        if self.world.now < self._frozen_until:
            self.world.at(self._frozen_until, action, *arguments)
        else:
            action(*arguments)

    def wake(self):
        if self._wakeable:
            self._wakeable = False
            self._resume_at(self.world.now)

    def _resume_at(self, time):
        self._turn += 1
        self.world.at(time, self.when_awake, self._resume, self._turn)

    def _resume(self, turn):
        if turn == self._turn:
            self._wakeable = False
            try:
                until, self._wakeable = self._task.send(None)
            except StopIteration:
                self.stop()
            else:
                self._resume_at(until)

    async def _run(self):
        """As `ConsensusAgent` does, without the files."""
        exchange, world = self.exchange, self.world
        try:
            await exchange.train(self._round_ended)
        except RunError as error:
            self.outcome = Failed(str(error))
            return
        self.saved = _copy(self.replica.checkpoint())
        await pause(world.now + self.evaluation, wakeable=False)
        exchange.begin_agreement()
        while isinstance(outcome := await exchange.outcome(), Decided):
            tally = [Contribution()] * world.members
            exchange.agreement.endorse(outcome, MANIFEST, outcome.digest, tally, world.now)
        self.outcome, self.ended_at = outcome, world.now
        if isinstance(outcome, Certified):
            await (pause(world.now + 1e7, wakeable=False) if world.stays else exchange.serve_the_rest())

    def _round_ended(self, tally, verdict):
        self.states[tally.round] = self.replica.claims().state
        for view, present in zip(self.status.neighbours, verdict.present[0].tolist(), strict=True):
            view.missing += not present
        self._check_memory()
        if self.world.saves and self.world.random.random() < 0.5:
            self.saved = _copy(self.replica.checkpoint())
        for round in [round for round in self.after if round < tally.following]:
            self.world.at(
                self.world.now + self.world.random.uniform(0, self.world.work), self.after.pop(round)
            )

    def _check_memory(self):
        transcript = self.exchange.transcript
        most = ROUNDS_BEHIND + 1 + ROUNDS_AHEAD + 2
        for member, held in zip(transcript.members, transcript.store._held, strict=True):
            assert max(len(member.said), len(held)) <= most
            assert self.index in self.world.liars or all(len(versions) <= 2 for versions in held.values())
            assert len(member.served) <= most * self.world.members
        assert len(transcript._recent) <= 4 * self.world.members


def _copy(saved):
    return saved and Checkpoint(saved.round, {name: tensor.clone() for name, tensor in saved.state.items()})


class World:
    def __init__(self, members, *, rounds, seed=0, work=0.01, latency=0.001, momentum=False, liars=None):
        """`liars` gives the class of each that lies, by index."""
        self.members, self.rounds, self.work, self.momentum = members, rounds, work, momentum
        self.quorums, self.random, self.liars = Quorums(members), random.Random(seed), liars or {}
        self.now, self._queue, self._order = 0.0, [], itertools.count()
        self.delay = lambda sender, recipient: latency * self.random.uniform(0.5, 1)
        self.stays = self.saves = False
        self.fired = Counter()
        # By sender and recipient: what takes the stream's packets, and when the last of them arrives.
        self._streams = {}
        self.sites = [self.liars.get(index, Site)(self, index) for index in range(members)]
        self.honest = [site for site in self.sites if site.index not in self.liars]

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (max(time, self.now), next(self._order), action, arguments))

    def join(self, one, other):
        if one.alive and other.alive and (one.index, other.index) not in self._streams:
            for a, b in ((one, other), (other, one)):
                self._streams[a.index, b.index] = Fake(
                    feed=b.exchange.receiver(a.index).feed, due=self.now, to=b.exchange
                )
            one.exchange.connected(other.index)
            other.exchange.connected(one.index)

    def part(self, one, other):
        """What `one` has sent still arrives, as when a process exits."""
        self._streams.pop((other.index, one.index), None)
        if stream := self._streams.pop((one.index, other.index), None):
            self.at(stream.due, other.when_awake, self._closed, one.index, other, stream)

    def _closed(self, sender, site, stream):
        if site.alive and site.exchange is stream.to and (sender, site.index) not in self._streams:
            site.exchange.disconnected(sender)

    def send(self, sender, recipient, packets):
        if stream := self._streams.get((sender, recipient)):
            stream.due = max(stream.due, self.now + self.delay(sender, recipient))
            self.at(
                stream.due,
                self.sites[recipient].when_awake,
                self._deliver,
                sender,
                recipient,
                stream,
                packets,
            )

    def _deliver(self, sender, recipient, stream, packets):
        site, current = self.sites[recipient], self._streams.get((sender, recipient), stream)
        if site.alive and site.exchange is stream.to and current is stream:
            for packet in packets:
                stream.feed(packet)

    def run(self, starts=None):
        for site in self.sites:
            if (at := (starts or {}).get(site.index, 0.0)) < math.inf:
                self.at(at, site.start)
        clock = Fake(monotonic=lambda: self.now)
        fakes = {
            "time": clock,
            "secrets": Fake(token_bytes=self.random.randbytes),
            "Keyring": lambda run, index, *_: FakeKeyring(index),
            "store_endorsement": lambda site, rounds, endorsement: site.endorsements.append(endorsement),
            "stored_endorsements": lambda site, *_: list(site.endorsements),
            "save_proof": lambda site, culprit, proof: site.proofs.setdefault(culprit, proof) and None,
            "load_proofs": lambda site: list(site.proofs.values()),
            "keep_freed_buffers": int,
        }
        quiet = Fake(info=lambda *_, **__: None, warning=lambda *_, **__: None)
        with (
            mock.patch.multiple(consensus, **fakes | {"log": quiet}),
            mock.patch.multiple(exchange, time=clock, Mesh=Streams, log=quiet),
            mock.patch.object(agent_consensus_replica, "SMALLEST_SLICE", SIZE // SLICES),
        ):
            while self._queue:
                self.now, _, action, arguments = heapq.heappop(self._queue)
                action(*arguments)
        return self

    def signers(self):
        """For each model that an honest site endorsed, all who would sign it: those, and every liar."""
        signers = {}
        for site in self.honest:
            assert len(site.endorsements) <= 1
            for each in site.endorsements:
                signers.setdefault(subject_of(each), set(self.liars)).add(site.index)
        return signers
