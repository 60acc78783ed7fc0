"""Attackers under `gt-pd-c`. Each follows the common model, and signs and votes as it likes."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch

from gtpd.agent_consensus_replica import AgentConsensusReplica
from gtpd.consensus_replica import CHANNELS
from gtpd.daemon.consensus import ConsensusExchange
from gtpd.daemon.consensus_agent import Ending, common_card
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.startup import EnrolledAgent
from gtpd.loading import load_task
from gtpd.rounds.machine import GiveUp, Wait
from gtpd.rounds.transcript import Claims
from gtpd.rounds.voting import Collected
from gtpd.rules.consensus import Votes
from gtpd.state.status import Status
from gtpd.training.flat_model import FlatModel
from gtpd_lab.attacks.attack import Adversary, Attack, Insider, forged_by
from gtpd_lab.attacks.labels import Relabel, relabelled, train_lure
from gtpd_lab.attacks.signed import UpdateForger, ballot_of, frames_of
from gtpd_lab.attacks.view import View
from gtpd_lab.byzantine.attacker import Attacker, GradientEstimate


class LyingExchange(ConsensusExchange):
    """Makes its update as an honest agent does. It chooses who is sent it, and what ballot each is sent."""

    def __init__(
        self,
        enrolled: EnrolledAgent,
        handshake: Handshake,
        status: Status,
        replica: AgentConsensusReplica,
        victims: list[int],
        adversary: Adversary,
        start_round: int,
    ) -> None:
        super().__init__(enrolled, handshake, status, replica)
        self._victims, self._adversary, self._start_round = victims, adversary, start_round
        self._accomplices = [n for n in self.neighbours if n not in victims]
        self._liars = torch.tensor([member not in victims for member in range(replica.members)])

    @property
    def started(self) -> bool:
        return self.voting.round >= self._start_round

    def _reached(self) -> list[int]:
        return [
            n for rank, n in enumerate(self._victims) if not self.started or self._adversary.reaches(rank)
        ]

    async def _publish(self, update: bytes, claims: Claims) -> None:
        self.voting.publish(update, claims, to=self._reached() + self._accomplices)

    def _vote(self, votes: Votes, slice: bytes) -> None:
        if not self.started:
            super()._vote(votes, slice)
            return
        # The last ballot cast is the one that it counts itself: the first victim's, as its accomplices do.
        for rank, victim in reversed(list(enumerate(self._victims))):
            ballot = ballot_of(self._adversary, self._liars, rank).tobytes()
            if rank:
                self.voting.vote(ballot, to=[victim])
            else:
                self.voting.vote(ballot, slice, to=[victim, *self._accomplices])


class ForgingExchange(LyingExchange):
    """Hears its victims' updates before it writes its own."""

    def __init__(
        self,
        enrolled: EnrolledAgent,
        handshake: Handshake,
        status: Status,
        replica: AgentConsensusReplica,
        victims: list[int],
        adversary: Attack,
        start_round: int,
    ) -> None:
        super().__init__(enrolled, handshake, status, replica, victims, adversary, start_round)
        self._attack, self._gradient = adversary, GradientEstimate(CHANNELS)
        # Trained now, or its first updates would be late.
        self._lure = train_lure(self._plan, enrolled.options.sources) if adversary.needs_lure else None
        self._forgers = [UpdateForger(replica.codec) for _ in (victims if adversary.equivocates else [0])]

    def _update(self) -> bytes | None:
        """There is none yet. Once it is caught, or has fallen silent, it only listens."""
        caught = self._plan.index in self.transcript.store.proofs
        return None if caught or (self.started and not self._attack.speaks) else b""

    async def _publish(self, update: bytes, claims: Claims) -> None:
        self.voting.follow(claims)
        if not (honest := await self._overhear()):
            return
        (versions, claims), reached = await self.compute(self._forge, honest, claims), self._reached()
        for rank, version in enumerate(versions):
            victims = [n for n in reached if self._victims.index(n) % len(versions) == rank]
            self.voting.publish(version, claims, to=victims if rank else victims + self._accomplices)

    def _judge(self, collected: Collected, own: Claims) -> tuple[Votes, bytes]:
        """What it signed may be no update at all."""
        valid = {n: update for n, update in collected.updates.items() if not self.replica.codec.fault(update)}
        return super()._judge(replace(collected, updates=valid), own)

    async def _overhear(self) -> Mapping[int, bytes] | None:
        """The victims' updates, once all have come, or it would be too late to wait for more."""
        transcript, timing = self.transcript, self._plan.timing
        give_up = write_at = math.inf

        def poll(now: float) -> dict[int, bytes] | Wait | GiveUp:
            nonlocal give_up, write_at
            held = {n: transcript.store.first(transcript.round, n) for n in self._victims}
            heard = {n: update.values for n, update in held.items() if update}
            awaited = [
                n for n in held if n not in heard and (transcript.speaking(n) or transcript.unheard(n))
            ]
            if transcript.reached() > transcript.round or any(transcript.said(n).ballot for n in held):
                return heard
            if heard:
                write_at = min(write_at, now + timing.round_deadline / 2)
                return Wait(write_at) if awaited and now < write_at else heard
            give_up = min(give_up, now + max(timing.give_up, timing.startup))
            return Wait(give_up) if now < give_up else GiveUp(f"has no update for round {transcript.round}")

        return await self._during_rounds(poll)

    def _forge(self, honest: Mapping[int, bytes], claims: Claims) -> tuple[list[bytes], Claims]:
        """One update for each victim if it equivocates, and otherwise one for all; and what it claims."""
        replica, heard = self.replica, list(honest)
        frames = frames_of(honest.values(), replica.codec, replica.decision, replica.step)
        gradient = self._gradient.update(frames.mean(dim=0), replica.step)
        view = View(frames, CHANNELS, gradient, replica.step, self._lure, seed=self._plan.seed)
        forged = (forged_by(self._attack, view) if self.started else view.mean).expand_as(frames)
        if self._attack.equivocates and self.started:
            rows = [heard.index(n) if n in honest else 0 for n in self._victims]
        else:
            # Each liar signs the frame that was made for a different victim.
            rows = [sum(n < self._plan.index for n in self._accomplices) % len(heard)]
        if self._attack.claims_forged_model and self.started:
            claims = replica.claims(forged[rows[0], 0].contiguous().numpy())
        pairs = zip(self._forgers, rows, strict=False)
        return [forger.update(forged[row], view, row, replica.decision) for forger, row in pairs], claims


class Liar(Attacker):
    exchange: LyingExchange

    def __init__(
        self, enrolled: EnrolledAgent, victims: list[int], adversary: Attack | Insider, start_round: int
    ) -> None:
        def relabel() -> Relabel | None:
            return adversary.relabel if isinstance(adversary, Insider) and self.exchange.started else None

        super().__init__(enrolled, CHANNELS)
        plan = enrolled.plan
        site = load_task(plan, enrolled.options.sources)
        task = relabelled(site, relabel) if isinstance(adversary, Insider) else site.task
        model = FlatModel(task, plan.rule.weight_decay, site.device)
        handshake = Handshake(plan, site)
        replica = AgentConsensusReplica(plan, model, enrolled.identity.coin_keys)
        setting = enrolled, handshake, self.status, replica, victims
        self.exchange = (
            LyingExchange(*setting, adversary, start_round)
            if isinstance(adversary, Insider)
            else ForgingExchange(*setting, adversary, start_round)
        )
        self._ending = Ending(enrolled, self.exchange, model, common_card(site.card))

    async def _play(self) -> None:
        await self.exchange.train(lambda tally, _: self._record(tally.round, tally.following))
        await self._ending.agree()
        self.status.round = self._enrolled.plan.rounds
