"""A Byzantine agent. It enrols and speaks like any other."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from gtpd.codecs.dense import Payload
from gtpd.daemon.exchange import FrameExchange
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.options import AgentOptions
from gtpd.daemon.startup import EnrolledAgent, joined
from gtpd.daemon.telemetry import Stopwatch, first_status, reporting
from gtpd.errors import InputError
from gtpd.loading import LoadedTask, load_task
from gtpd.net.server import serving_probes
from gtpd.replica import AgentReplica
from gtpd.rounds.machine import Close
from gtpd.rules.adaptive import SUM_RETENTION
from gtpd.rules.registry import make_rule
from gtpd.rules.rule import Channel, Step, Verdict, make_step
from gtpd.state.history import Record, append_record, record_due, rewind_history
from gtpd.training.flat_model import FlatModel
from gtpd.training.local_update import local_steps_of
from gtpd_lab.attacks.attack import Attack, Insider, attack_class, forged_by
from gtpd_lab.attacks.labels import relabelled, train_lure
from gtpd_lab.attacks.view import GRADIENT_RETENTION, View
from gtpd_orchestrator.attacks import ATTACKS
from gtpd_orchestrator.sections import Byzantine


class GradientEstimate:
    """A running mean of the honest gradient, read off the mean of the honest frames."""

    def __init__(self, channels: tuple[Channel, ...]) -> None:
        self._channels = channels
        self._before: Tensor | None = None
        self._mean: Tensor | None = None

    def update(self, frame: Tensor, step: Step) -> Tensor:
        before, self._before = self._before, frame
        if "tracker" in self._channels:
            latest = frame[self._channels.index("tracker")]
        elif before is None:
            return torch.zeros_like(frame[0])
        elif "tracker_sum" in self._channels:
            channel = self._channels.index("tracker_sum")
            latest = (frame[channel] / SUM_RETENTION - before[channel]) / (1 + step.skipped)
        else:
            latest = (before[0] - frame[0]) / (step.size * (1 + step.skipped))
        self._mean = latest if self._mean is None else latest.lerp(self._mean, GRADIENT_RETENTION)
        return self._mean


class Attacker(ABC):
    def __init__(self, enrolled: EnrolledAgent, victims: list[int], site: LoadedTask) -> None:
        self._enrolled = enrolled
        self._rule = make_rule(enrolled.plan.rule, enrolled.options.rule)
        self.status = first_status(enrolled, self._rule.channels, round=0)
        # The handshake asks for the model's layout and initial values.
        self.exchange = FrameExchange(
            enrolled, self._rule, Handshake(enrolled.plan, site), self.status, victims
        )
        self._stopwatch = Stopwatch()

    async def attack(self) -> None:
        rewind_history(self._enrolled.folder.history, 0)
        say_done = await self._play()
        self.status.phase = "finished"
        say_done()
        await self.exchange.linger()

    @abstractmethod
    async def _play(self) -> Callable[[], None]:
        """All the rounds. Returns what sends the last frame."""

    def _round_ended(self, round: int, _: Verdict | None = None) -> None:
        self.status.round = self.exchange.rounds.round - 1
        self._stopwatch.round_ended()
        if record_due(round, self.status.round + 1, self._enrolled.plan.rounds):
            pace = self._stopwatch.read()
            record = Record(round=self.status.round, rounds_run=pace.rounds + 1, pace=pace)
            append_record(self._enrolled.folder.history, record)


class Forger(Attacker):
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

    async def _play(self) -> Callable[[], None]:
        rounds = self._enrolled.plan.rounds
        while self.exchange.rounds.round <= rounds:
            self._round_ended((await self._play_round()).round)
        return lambda: self.exchange.send(rounds + 1, self._last, {})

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


class Poisoner(Attacker):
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

    async def _play(self) -> Callable[[], None]:
        return await self.exchange.train(self._replica, self._round_ended)


def real_attack(group: Byzantine) -> Attack | Insider:
    """The group's attack, unless it needs more than a real attacker can know."""
    attack = attack_class(group.attack)(group.strength)
    knows_all = (
        type(attack).poison is not Insider.poison if isinstance(attack, Insider) else attack.tells_apart
    )
    if knows_all or (group.attack in ATTACKS and ATTACKS[group.attack].omniscient):
        raise InputError(f"attack {group.attack}: only a simulation can do this; use `gtpd simulate`")
    return attack


async def attack(
    options: AgentOptions, adversary: Attack | Insider, start_round: int, accomplices: Set[int]
) -> None:
    async with (
        joined(options) as enrolled,
        serving_probes(enrolled.options.health) if enrolled.options.health else nullcontext(),
    ):
        victims = [n.index for n in enrolled.plan.neighbours if n.index not in accomplices]
        if victims:
            attacker = (
                Poisoner(enrolled, victims, adversary, start_round)
                if isinstance(adversary, Insider)
                else Forger(enrolled, victims, adversary, start_round)
            )
            async with reporting(enrolled.folder, attacker.status), attacker.exchange.open():
                await attacker.attack()
        if options.stay:
            await asyncio.Event().wait()
