"""What every Byzantine agent has, whatever the rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from gtpd.daemon.exchange import Exchange
from gtpd.daemon.startup import EnrolledAgent
from gtpd.daemon.telemetry import Stopwatch, first_status
from gtpd.rules.adaptive import SUM_RETENTION
from gtpd.rules.rule import Channel, Step
from gtpd.state.history import Record, append_record, record_due, rewind_history
from gtpd_lab.attacks.view import GRADIENT_RETENTION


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
    exchange: Exchange

    def __init__(self, enrolled: EnrolledAgent, channels: Sequence[str]) -> None:
        self._enrolled = enrolled
        self.status = first_status(enrolled, channels, round=0)
        self._stopwatch = Stopwatch()

    async def attack(self) -> None:
        rewind_history(self._enrolled.folder.history, 0)
        await self._play()
        self.status.phase = "finished"
        await self.exchange.linger()

    @abstractmethod
    async def _play(self) -> None:
        """All the rounds, and whatever ends the run."""

    def _record(self, round: int, following: int) -> None:
        self.status.round = following - 1
        self._stopwatch.round_ended()
        if record_due(round, following, self._enrolled.plan.rounds):
            pace = self._stopwatch.read()
            record = Record(round=self.status.round, rounds_run=pace.rounds + 1, pace=pace)
            append_record(self._enrolled.folder.history, record)
