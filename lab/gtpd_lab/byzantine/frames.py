"""Attackers under the rules that send each neighbour one frame a round."""

import numpy as np
import torch

from gtpd.codecs.dense import Payload
from gtpd.daemon.exchange import FrameExchange
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.startup import EnrolledAgent
from gtpd.loading import LoadedTask, load_task
from gtpd.replica import AgentReplica
from gtpd.rounds.machine import Close
from gtpd.rules.registry import make_rule
from gtpd.rules.rule import Verdict, make_step
from gtpd.training.flat_model import FlatModel
from gtpd.training.local_update import local_steps_of
from gtpd_lab.attacks.attack import Attack, Insider, forged_by
from gtpd_lab.attacks.labels import relabelled, train_lure
from gtpd_lab.attacks.view import View
from gtpd_lab.byzantine.attacker import Attacker, GradientEstimate


class FrameAttacker(Attacker):
    exchange: FrameExchange

    def __init__(self, enrolled: EnrolledAgent, victims: list[int], site: LoadedTask) -> None:
        self._rule = make_rule(enrolled.plan.rule, enrolled.options.rule)
        super().__init__(enrolled, self._rule.channels)
        # The handshake asks for the model's layout and initial values.
        self.exchange = FrameExchange(
            enrolled, self._rule, Handshake(enrolled.plan, site), self.status, victims
        )

    def _round_ended(self, round: int, _: Verdict | None = None) -> None:
        self._record(round, self.exchange.rounds.round)


class Forger(FrameAttacker):
    """Hears its victims before it writes."""

    def __init__(self, enrolled: EnrolledAgent, victims: list[int], attack: Attack, start_round: int) -> None:
        plan = enrolled.plan
        site = load_task(plan, enrolled.options.sources)
        flat_model = FlatModel(site.task)
        super().__init__(enrolled, victims, site)
        self._attack, self._start_round = attack, start_round
        self._gradient = GradientEstimate(self._rule.channels)
        # Trained now, or its first frames would be late.
        self._lure = train_lure(plan, enrolled.options.sources) if attack.needs_lure else None
        self._forged, self._local_steps = 0, local_steps_of(plan, site.task)
        self._last: dict[int, Payload] = {}
        if attack.speaks:
            initial = flat_model.decision().expand(len(self._rule.channels), -1)
            self._last = dict.fromkeys(victims, Payload(initial.numpy()))

    async def _play(self) -> None:
        rounds = self._enrolled.plan.rounds
        while self.exchange.rounds.round <= rounds:
            self._round_ended((await self._play_round()).round)
        self.exchange.send(rounds + 1, self._last, {})

    async def _play_round(self) -> Close:
        close = await self.exchange.close_round()
        if not self._attack.speaks and close.round >= self._start_round:
            self._last = {}
        elif close.frames:
            payloads = await self.exchange.compute(self._forge, close)
            # A victim that saw a tag unlike its own would wipe what we have pushed into its flow.
            self.exchange.send(close.round, payloads, {n: frame.tag for n, frame in close.frames.items()})
            self._last |= payloads
        return close

    def _forge(self, close: Close) -> dict[int, Payload]:
        plan = self._enrolled.plan
        step = make_step(
            plan.rule, close.round, plan.rounds, self._local_steps, close.round - self._forged - 1
        )
        self._forged = close.round
        honest = torch.from_numpy(np.stack([frame.vectors for frame in close.frames.values()]))
        gradient = self._gradient.update(honest.mean(dim=0), step)
        view = View(honest, self._rule.channels, gradient, step, self._lure, seed=plan.seed)
        forged = forged_by(self._attack, view) if close.round >= self._start_round else view.mean
        if forged.dim() == view.mean.dim():
            return dict.fromkeys(close.frames, Payload(forged.numpy()))
        return {n: Payload(frame) for n, frame in zip(close.frames, forged.numpy(), strict=True)}


class Poisoner(FrameAttacker):
    """Runs the honest rule with its victims, on false labels."""

    def __init__(
        self, enrolled: EnrolledAgent, victims: list[int], insider: Insider, start_round: int
    ) -> None:
        neighbours = [neighbour for neighbour in enrolled.plan.neighbours if neighbour.index in victims]
        plan = enrolled.plan.model_copy(update={"neighbours": neighbours})
        site = load_task(plan, enrolled.options.sources)
        task = relabelled(
            site, lambda: insider.relabel if self.exchange.rounds.round >= start_round else None
        )
        flat_model = FlatModel(task, plan.rule.weight_decay, site.device)
        super().__init__(enrolled, victims, site)
        self._replica = AgentReplica(plan, self._rule, flat_model, enrolled.identity.coin_keys)

    async def _play(self) -> None:
        say_done = await self.exchange.train(self._replica, self._round_ended)
        say_done()
