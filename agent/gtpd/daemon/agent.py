"""An honest agent's run, from its checkpoint to its saved model."""

import asyncio
import logging
from contextlib import AsyncExitStack

from gtpd.daemon.deny import DenyFile
from gtpd.daemon.exchange import FrameExchange
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.metrics import serve_metrics
from gtpd.daemon.startup import EnrolledAgent, find_neighbours
from gtpd.daemon.telemetry import Recorder, first_status, in_background, reporting
from gtpd.errors import InputError
from gtpd.loading import load_task
from gtpd.net.server import serving_probes
from gtpd.replica import AgentReplica
from gtpd.rules.registry import make_rule
from gtpd.rules.rule import Verdict
from gtpd.state.checkpoints import Checkpoints, CheckpointWriter
from gtpd.state.model import save_model
from gtpd.training.flat_model import FlatModel

log = logging.getLogger(__name__)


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
        self._replica = AgentReplica(plan, self._rule, self._flat_model, enrolled.identity.coin_keys, saved)
        self.status = first_status(enrolled, self._rule, round)
        self._recorder = Recorder(plan, folder, self.status, self._replica, self._flat_model)
        self._writer = CheckpointWriter(checkpoints, plan.timing.checkpoint)
        self.exchange = FrameExchange(enrolled, self._rule, handshake, self.status, self._replica.neighbours)

    async def train(self) -> None:
        rounds, compute = self._enrolled.plan.rounds, self.exchange.compute
        log.info("resuming" if self.status.round else "starting", extra={"round": self.status.round + 1})
        await compute(self._save)
        try:
            say_done = await self.exchange.train(self._replica, self._round_ended)
        finally:
            await compute(self._save)
        await compute(self._save_model)
        self.status.phase = "finished"
        log.info("finished", extra={"round": rounds, "model": str(self._enrolled.folder.model)})
        say_done()

    def _round_ended(self, round: int, verdict: Verdict) -> None:
        self._recorder.round_ended(round, verdict)
        self._writer.offer(self._replica.committed)

    def _save(self) -> None:
        self._writer.save(self._replica.committed)

    def _save_model(self) -> None:
        weights = self._flat_model.state_dict(self._replica.committed.state["decision"][0])
        save_model(self._enrolled.folder.model, weights, self._card)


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
