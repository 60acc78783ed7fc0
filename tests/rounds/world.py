"""Round state machines on a fake network, with a fake clock. One seed is one exact history.

Like the mesh, an edge is an ordered stream whose two ends learn of a new stream at different times, and which
then carries the last two frames again. The rule is the reference `gt-pd`, with every edge kept.
"""

import copy
import heapq
import itertools
import random
from collections import Counter, deque
from dataclasses import replace

import networkx as nx
import numpy as np

from gtpd.rounds.machine import Close, GiveUp, Rounds
from gtpd.rounds.mailbox import Frame
from gtpd.rounds.timing import Timing
from tests.rules.reference_tracking import TrackingAgent


class World:
    def __init__(self, graph, rounds, seed=0, work=0.01, delay=0.001, reuses_frames=False, **timing):
        self.graph, self.rounds, self.timing, self.reuses_frames = (
            graph,
            rounds,
            Timing(**timing),
            reuses_frames,
        )
        self.random = random.Random(seed)
        self.now, self._queue, self._order = 0.0, [], itertools.count()
        self.delay = lambda sender, receiver: delay
        self.loss = self.duplication = 0.0
        self.cut = set()
        self.fired = Counter()
        self.agents = {index: Agent(self, index, work) for index in graph}

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (max(time, self.now), next(self._order), action, arguments))

    def run(self, absent=()):
        for index, agent in self.agents.items():
            if index not in absent:
                self.at(0.0, agent.start)
        while self._queue:
            self.now, _, action, arguments = heapq.heappop(self._queue)
            action(*arguments)
        return self

    def connect(self, one, other):
        """Gives the edge a new stream."""
        ends = self.agents[one], self.agents[other]
        if frozenset((one, other)) in self.cut or not all(end.machine for end in ends):
            return
        stream = {"open": True, "due": {}}
        for end, far in (ends, ends[::-1]):
            if old := end.streams.get(far.index) or end.pending.get(far.index):
                old["open"] = False
            end.pending[far.index] = stream
            stream["due"][end.index] = self.now + self.delay(far.index, end.index)
            self.at(stream["due"][end.index], end.adopt, far.index, stream)

    def disconnect(self, one, other):
        for end, far in ((one, other), (other, one)):
            agent = self.agents[end]
            for stream in filter(None, (agent.pending.pop(far, None), agent.streams.pop(far, None))):
                stream["open"] = False
                if agent.machine:
                    agent.machine.disconnected(far)
                    self.at(self.now, agent.poll)

    def partition(self, side):
        for edge in nx.edge_boundary(self.graph, side):
            self.cut.add(frozenset(edge))
            self.disconnect(*edge)

    def heal(self):
        edges, self.cut = sorted(map(sorted, self.cut)), set()
        for edge in edges:
            self.connect(*edge)

    def carry(self, sender, receiver, frame, stream):
        # A hair later than the one before, so that the stream keeps its order.
        due = stream["due"][receiver] = (
            max(stream["due"][receiver], self.now + self.delay(sender, receiver)) + 1e-9
        )
        self.at(due, self._arrive, sender, receiver, frame, stream)

    def _arrive(self, sender, receiver, frame, stream):
        agent, recent = self.agents[receiver], self.agents[sender].recent
        if not stream["open"] or agent.streams.get(sender) is not stream:
            return
        # A full outbox loses a frame, but only one that a newer frame has followed.
        if recent[receiver][-1].round > frame.round and self.random.random() < self.loss:
            self.fired["loss"] += 1
            return
        repeats = 1 + (self.random.random() < self.duplication)
        self.fired["duplicate"] += repeats - 1
        for _ in range(repeats):
            agent.machine.announced(sender, frame.round)
            agent.machine.received(sender, frame, self.now)
        agent.poll()


class Agent:
    def __init__(self, world, index, work):
        self.world, self.index, self.work = world, index, work
        self.neighbours = sorted(world.graph[index])
        self.machine, self.streams, self.pending, self.life = None, {}, {}, 0
        self.checkpoint = (0, np.zeros(2))
        self.frozen = self.waiting = False
        self.finished_at = self.gave_up = self.paused = None
        self.closes, self.most_frames_held = [], 0

    def start(self):
        world, (round, decision) = self.world, self.checkpoint
        degree = world.graph.degree
        weights = {n: 1 / (1 + max(degree[n], degree[self.index])) for n in self.neighbours}
        self.rule = TrackingAgent(decision, weights, tau=0.1)
        self.recent = {n: deque(maxlen=2) for n in self.neighbours}
        self.finished_at = None
        self.machine = Rounds(
            self.neighbours,
            first=round + 1,
            last=world.rounds,
            timing=world.timing,
            diameter=nx.diameter(world.graph),
            reuses_frames=world.reuses_frames,
            now=world.now,
        )
        for neighbour in self.neighbours:
            world.connect(self.index, neighbour)
        self._begin(skipped=0)

    def kill(self):
        self.machine, self.waiting = None, False
        self.life += 1
        for neighbour in self.neighbours:
            self.world.disconnect(self.index, neighbour)

    def adopt(self, neighbour, stream):
        if self.pending.get(neighbour) is stream:
            self.streams[neighbour] = self.pending.pop(neighbour)
            self.machine.connected(neighbour)
            for frame in self.recent[neighbour]:
                self.world.carry(self.index, neighbour, replace(frame, tag=0), stream)

    def _begin(self, skipped):
        work = self.work(self.machine.round) if callable(self.work) else self.work
        self.world.at(self.world.now + work, self._publish, self.life, skipped)

    def _publish(self, life, skipped):
        if life != self.life or self.frozen:
            return
        world, round = self.world, self.machine.round
        self.gradient = self.rule.x - self.index + world.random.gauss(0, 0.1)
        self.rule.track(self.gradient, skipped)
        vectors = np.stack([self.rule.x, self.rule.y])
        for neighbour, tag in self.machine.publish(vectors, self.rule.tag).items():
            frame = Frame(round, vectors, tag, done=round > world.rounds)
            self.recent[neighbour].append(frame)
            if neighbour in self.streams:
                world.carry(self.index, neighbour, frame, self.streams[neighbour])
        self.waiting = round <= world.rounds
        self.finished_at = None if self.waiting else world.now
        self.poll()

    def poll(self, alarm=None):
        if not self.machine or self.frozen:
            return
        held = max(len(mailbox.frames) for mailbox in self.machine._mailboxes.values())
        self.most_frames_held = max(self.most_frames_held, held)
        if not self.waiting or (alarm is not None and alarm != self.alarm):
            return
        answer = self.machine.poll(self.world.now)
        if isinstance(answer, Close):
            self._close(answer)
        elif isinstance(answer, GiveUp):
            self.gave_up = (self.world.now, answer.reason)
            self.kill()
        else:
            assert answer.until > self.world.now, "a wait must move the clock"
            self.paused = self.paused or answer.paused
            self.alarm = answer.until
            self.world.at(answer.until, self.poll, answer.until)

    def _close(self, close):
        self.waiting = False
        self.closes.append(close)
        for neighbour in close.renewed:
            self.rule.new_stream(neighbour)
        frames = {n: (*frame.vectors, frame.tag) for n, frame in close.frames.items()}
        self.rule.combine(close.round, 0.05, frames, dict.fromkeys(frames, 0.0))
        if close.round % 7 == 0:
            self.checkpoint = (close.following - 1, copy.copy(self.rule.x))
        self._begin(close.following - close.round - 1)

    def heard(self, neighbour):
        """The share of its rounds in which it used a frame from the neighbour."""
        return sum(neighbour in close.frames for close in self.closes) / len(self.closes)
