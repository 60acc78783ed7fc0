"""Agreement machines on a fake network, with a fake clock and a coalition of liars. A seed is one history.

Each liar runs two honest machines with different models, and shows each agent one face, both or neither. So
it signs everything twice. On top of that the coalition forges messages, knowing every honest agent's clock.
"""

import hashlib
import heapq
import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np

from gtpd.rounds.agreement import Agreement, Certified, Decided, Failed, largest_message
from gtpd.rounds.endorsements import endorsed_statement, subject_of
from gtpd.rounds.quorums import Quorums
from gtpd.rounds.timing import Timing
from gtpd.rounds.transfers import vector_digest
from gtpd.signing import statement
from gtpd.v1 import agreement_pb2 as wire

ROUNDS, SIZE, STEP = 7, 4, 10.0
TIMING = Timing(round_deadline=STEP, give_up=200)
MANIFEST = hashlib.sha256(b"manifest").digest()


class FakeKeyring:
    def __init__(self, index):
        self.index, self.certificate = index, b""

    def sign(self, said):
        return wire.Signature(agent=self.index, value=_mark(self.index, said))

    def verify(self, said, signature):
        return signature.value == _mark(signature.agent, said)


def _mark(agent, said):
    return hashlib.blake2s(b"%d:" % agent + said, digest_size=8).digest()


def vector(*values):
    return np.resize(np.array(values, np.float32), SIZE)


def message(**body):
    return wire.AgreementMessage(rounds=ROUNDS, **body)


def candidate(signer, model):
    digest = vector_digest(model)
    signature = FakeKeyring(signer).sign(statement("candidate", ROUNDS, digest))
    return wire.Candidate(digest=digest, signature=signature)


def chain(signers, proposal):
    value = proposal.SerializeToString()
    said = statement("broadcast", ROUNDS, signers[0], hashlib.sha256(value).digest())
    return message(chain=wire.Chain(value=value, signatures=[FakeKeyring(s).sign(said) for s in signers]))


def tally(members):
    return [wire.Contribution(rounds=ROUNDS, share=1 / members)] * members


def endorsement(signer, digest, members):
    made = wire.Endorsement(candidate=digest, manifest=MANIFEST, parameters=digest, tally=tally(members))
    made.signature.CopyFrom(FakeKeyring(signer).sign(endorsed_statement(made, ROUNDS)))
    return made


class Agent:
    def __init__(self, world, index, model, audience=None):
        self.world, self.index, self.model, self.audience = world, index, model, audience
        self.manifest, self.reaction = MANIFEST, 0.0
        self.disk, self.stops_at, self.withheld = [], math.inf, set()
        self.start()

    def start(self, stored=()):
        self.machine = Agreement(
            FakeKeyring(self.index),
            members=self.world.members,
            rounds=ROUNDS,
            size=len(self.model),
            timing=TIMING,
            store=self.disk.append,
            stored=[*self.disk, *stored],
        )
        self.begun = self.called = False
        self.outcome = self.ended_at = self.wakes_at = None

    def restart(self, stored=()):
        self.stops_at = math.inf
        self.start(stored)
        for other in self.world.agents:
            if other.index != self.index:
                other.machine.connected(self.index)
                other.act()
        self.begin()

    def begin(self):
        if not self.begun:
            self.begun = True
            self.machine.begin(self.model, self.world.now)
            self.act()

    def receive(self, sender, sent):
        if self.world.now < self.stops_at:
            self.machine.received(sender, sent, self.world.now)
            self.act()

    def act(self):
        world = self.world
        if world.now >= self.stops_at:
            return
        if not self.called and self.machine.called:
            self.called = True
            world.at(world.now + self.reaction, self.begin)
        if self.begun:
            self._poll()
        for recipient, sent in self.machine.take_outbox():
            kind = sent.WhichOneof("body")
            if (self.audience is None or recipient in self.audience) and kind not in self.withheld:
                world.send(self.index, recipient, sent)
        world.watch(self)

    def _poll(self):
        world = self.world
        while isinstance(step := self.machine.poll(world.now), Decided):
            self.machine.endorse(step, self.manifest, step.digest, tally(world.members), world.now)
        if isinstance(step, Certified | Failed):
            self.outcome = step
            self.ended_at = world.now if self.ended_at is None else self.ended_at
            if isinstance(step, Failed):
                self.stops_at = world.now
        elif step.until != self.wakes_at:
            assert world.now < step.until < math.inf
            self.wakes_at = step.until
            world.at(step.until, self.act)


class World:
    def __init__(self, models, members=None, seed=0):
        """`models` are the honest agents', by index. The other members are silent until `add_liars`."""
        self.members = members or len(models)
        self.quorums = Quorums(self.members)
        self.random = random.Random(seed)
        self.now, self._queue, self._order = 0.0, [], itertools.count()
        self.delay = lambda sender, recipient: 0.01
        self.sent, self.fired = Counter(), Counter()
        self.honest = [Agent(self, index, model) for index, model in models.items()]
        self.agents, self.liars = list(self.honest), []
        self._forged_models, self._ambushed = {}, set()

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (max(time, self.now), next(self._order), action, arguments))

    def send(self, sender, recipient, sent):
        self.sent[sent.WhichOneof("body")] += 1
        assert sent.ByteSize() <= largest_message(self.members, len(self.honest[0].model))
        if recipient in self.liars and (forged := self._forged_models.get(sent.request.digest)) is not None:
            self.fired["ruined model"] += 1
            answer = wire.Model(digest=sent.request.digest, values=forged.tobytes())
            self.send(recipient, sender, message(model=answer))
        for agent in self.agents:
            if agent.index == recipient and (agent.audience is None or sender in agent.audience):
                self.at(self.now + self.delay(sender, recipient), agent.receive, sender, sent)

    def run(self, begins=None):
        for agent in self.agents:
            if (at := (begins or {}).get(agent.index, 0.0)) < math.inf:
                self.at(at, agent.begin)
        return self.settle()

    def settle(self):
        while self._queue:
            self.now, _, action, arguments = heapq.heappop(self._queue)
            action(*arguments)
        return self

    def add_liars(self, sides=None):
        """With `sides`, each shows one face to each side, and never stops."""
        chance, honest = self.random, [agent.index for agent in self.honest]
        self.liars = [index for index in range(self.members) if index not in honest]
        models = [agent.model for agent in self.honest]
        for liar in self.liars:
            for face in range(2):
                if sides:
                    side = [agent for agent in self.honest if agent.index in sides[face]]
                    model = side[0].model if side else models[0]
                    self.agents.append(Agent(self, liar, model, {*sides[face], *self.liars}))
                    continue
                audience = {index for index in range(self.members) if chance.random() < 0.6}
                model = chance.choice([*models, *models, models[0] + 0.01, vector(1e6), vector(3e38, -3e38)])
                agent = Agent(self, liar, model, audience)
                agent.stops_at = chance.choice([0.0, chance.uniform(0, 8 * STEP), math.inf, math.inf])
                kinds = ("model", "endorsements", "chain", "start", "measured")
                agent.withheld = {kind for kind in kinds if chance.random() < 0.4}
                self.agents.append(agent)
            if not sides and chance.random() < 0.3:
                self._offer_ruin(liar)
        return self

    def _offer_ruin(self, liar):
        ruined = self.random.choice([vector(np.nan), vector(np.inf), vector(1.0)[:-1], vector(-1e30)])
        self._forged_models[vector_digest(ruined)] = self.random.choice([ruined, ruined, vector(0.5)])
        offer = message(candidates=wire.Candidates(candidates=[candidate(liar, ruined)]))
        for agent in self.honest:
            self.at(0.0, agent.receive, liar, offer)

    def watch(self, agent):
        """Once an honest agent's clock runs, the liars may give it a new value at the last moment."""
        started_at = agent.machine._broadcasts.started_at
        if not self.liars or agent.audience is not None or started_at == math.inf or agent in self._ambushed:
            return
        self._ambushed.add(agent)
        chance = self.random
        if chance.random() < 0.5:
            return
        length = chance.choice([len(self.liars), chance.randint(1, len(self.liars))])
        signers = chance.sample(self.liars, length)
        at = started_at + length * STEP + chance.choice([-1e-6, -1e-6, 0.0, 1e-6, STEP / 2])
        self.at(at, agent.receive, signers[-1], chain(signers, self._forge_proposal()))
        self.fired["last-moment chain"] += 1

    def _forge_proposal(self):
        chance, favourite = self.random, self.random.choice(self.honest).model
        signers = [agent.index for agent in self.honest if agent.begun and agent.model is favourite]
        if len(signers := signers + self.liars) >= self.quorums.strong and chance.random() < 0.5:
            self.fired["hidden strong certificate"] += 1
            return wire.Proposal(
                strong=[candidate(each, favourite) for each in signers[: self.quorums.strong]]
            )
        digests = [*{vector_digest(agent.model): 0 for agent in self.agents}, *self._forged_models]
        claims = [0.0, 0.0, 0.0, 1e9, -1.0, math.nan]
        return wire.Proposal(
            distances=[wire.Distance(digest=d, distance=chance.choice(claims)) for d in digests]
        )

    def signers(self):
        """For each model that an honest agent endorsed, all who would sign it: those, and every liar."""
        signers = defaultdict(lambda: set(self.liars))
        for agent in self.honest:
            assert len(agent.disk) <= 1
            for each in agent.disk:
                signers[subject_of(each)].add(agent.index)
        return signers
