"""An honest agent's run, from its checkpoint to its saved model."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from typing import TypeVar

from gtpd.codecs.dense import Payload
from gtpd.daemon.deny import DenyFile
from gtpd.daemon.exchange import Exchange
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.metrics import serve_metrics
from gtpd.daemon.startup import EnrolledAgent, find_neighbours
from gtpd.daemon.telemetry import Recorder, first_status, in_background, reporting
from gtpd.errors import InputError
from gtpd.loading import load_task
from gtpd.net.server import serving_probes
from gtpd.replica import Trainer
from gtpd.rounds.machine import Close
from gtpd.rules.registry import make_rule
from gtpd.state.checkpoints import Checkpoints, CheckpointWriter
from gtpd.state.model import save_model
from gtpd.training.flat_model import FlatModel

log = logging.getLogger(__name__)
T = TypeVar("T")
Prepared = tuple[Payload, dict[int, int]]


class Agent:
    def __init__(self, enrolled: EnrolledAgent) -> None:
        plan, folder = enrolled.plan, enrolled.folder
        self._enrolled = enrolled
        self._rule = make_rule(plan.rule, enrolled.options.rule)
        checkpoints = Checkpoints(folder, f"{plan.run}/{plan.index}")
        saved = checkpoints.load()
        round = saved.round if saved else 0
        if round > plan.rounds:
            raise InputError(f"--rounds: {plan.name} has already run {round} rounds; give at least that many")
        site = load_task(plan, enrolled.options.sources, round + 1)
        self._card, self._flat_model = site.card, FlatModel(site.task, plan.rule.weight_decay, site.device)
        if site.rows:
            log.info("table read", extra={"rows": site.rows})
        handshake = Handshake(plan, site)
        handshake.pin(folder, trained=round > 0)
        self._trainer = Trainer(plan, self._rule, self._flat_model, enrolled.identity.coin_keys, saved)
        self.status = first_status(enrolled, self._rule, round)
        self._recorder = Recorder(plan, folder, self.status, self._trainer, self._flat_model)
        self._saver = CheckpointWriter(checkpoints, plan.timing.checkpoint)
        self.exchange = Exchange(enrolled, self._rule, handshake, self.status, self._trainer.neighbours)
        # One thread, so that work on the state is done in the order asked, even after a cancellation.
        self._worker = ThreadPoolExecutor(1, "compute")

    async def train(self) -> None:
        rounds = self._enrolled.plan.rounds
        log.info("resuming" if self.status.round else "starting", extra={"round": self.status.round + 1})
        await self._compute(self._save)
        try:
            prepared = await self._compute(self._prepare)
            while self._trainer.step.round <= rounds:
                self._send(prepared)
                if not self._rule.frame_needs_gradient:
                    await self._compute(self._learn)
                with self._timed("waiting"):
                    close = await self.exchange.close_round()
                prepared = await self._compute(self._advance, close)
                # Or its frames would be held beside the next round's.
                del close
        finally:
            await self._compute(self._save)
        await self._compute(self._save_model)
        self.status.phase = "finished"
        log.info("finished", extra={"round": rounds, "model": str(self._enrolled.folder.model)})
        self._send(prepared)

    def _send(self, prepared: Prepared) -> None:
        payload, tags = prepared
        tags = self.exchange.rounds.publish(payload.vectors, tags)
        self.exchange.send(self._trainer.step.round, dict.fromkeys(tags, payload), tags)

    def _learn(self) -> None:
        with self._timed("gradient"):
            self._trainer.learn()

    def _prepare(self) -> Prepared:
        if self._rule.frame_needs_gradient:
            self._learn()
        with self._timed("encoding"):
            return self._trainer.frame()

    def _advance(self, close: Close) -> Prepared:
        self._combine(close)
        return self._prepare()

    def _combine(self, close: Close) -> None:
        with self._timed("combining"):
            verdict = self._trainer.combine(close)
        with self._timed("recording"):
            self._recorder.round_ended(close.round, verdict)
            self._saver.offer(self._trainer.committed)

    def _save(self) -> None:
        self._saver.save(self._trainer.committed)

    def _save_model(self) -> None:
        weights = self._flat_model.state_dict(self._trainer.committed.state["decision"][0])
        save_model(self._enrolled.folder.model, weights, self._card)

    async def _compute(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.status.seconds[activity] = self.status.seconds.get(activity, 0.0) + time.monotonic() - began


async def take_part(enrolled: EnrolledAgent) -> None:
    options, agent = enrolled.options, Agent(enrolled)
    async with AsyncExitStack() as stack:
        serve_metrics(options.metrics, agent.status)
        await stack.enter_async_context(reporting(enrolled.folder, agent.status))
        if options.health:
            await stack.enter_async_context(serving_probes(options.health))
        if options.deny_file:
            deny_file = DenyFile(options.deny_file, enrolled.plan.neighbours, agent.exchange.deny)
            await stack.enter_async_context(in_background(deny_file.watch()))
        if enrolled.identity.listen is None:
            await stack.enter_async_context(in_background(find_neighbours(enrolled, agent.exchange.locate)))
        await stack.enter_async_context(agent.exchange.open())
        log.info(
            "listening" if agent.status.address else "dialling only",
            extra={"address": agent.status.address, "metrics": f"http://{options.metrics}/metrics"},
        )
        await agent.train()
        await (asyncio.Event().wait() if options.stay else agent.exchange.linger())
