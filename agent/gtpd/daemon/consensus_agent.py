"""An honest agent's run under `gt-pd-c`, which ends with one model that the members have signed."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from gtpd.agent_consensus_replica import AgentConsensusReplica
from gtpd.consensus_replica import CHANNELS
from gtpd.daemon.agent import Agent
from gtpd.daemon.consensus import ConsensusExchange
from gtpd.daemon.handshake import Handshake
from gtpd.daemon.startup import EnrolledAgent
from gtpd.errors import GtpdError, RunError
from gtpd.rounds.agreement import Certified, Decided, Failed
from gtpd.rounds.voting import Tally
from gtpd.rules.exact import Vector
from gtpd.rules.registry import refuse_plugin
from gtpd.rules.rule import Checkpoint, Verdict
from gtpd.state.certificate import Manifest, make_manifest, parameters_digest, verify_model, write_certificate
from gtpd.state.model import CERTIFICATE, ModelCard, save_model
from gtpd.tasks.settings import FACTORY
from gtpd.training.flat_model import FlatModel
from gtpd.v1.agreement_pb2 import Contribution

log = logging.getLogger(__name__)
# A majority has signed. The rest nearly always follow within this many seconds.
LAST_SIGNATURES = 1.0


@dataclass(frozen=True)
class Ending:
    """Takes one agent from its last round to a certified model."""

    enrolled: EnrolledAgent
    exchange: ConsensusExchange
    model: FlatModel
    card: ModelCard

    def manifest(self) -> Manifest:
        plan = self.enrolled.plan
        names = {plan.index: plan.name} | {neighbour.index: neighbour.name for neighbour in plan.neighbours}
        settings = plan.model_dump(mode="json", include={"rule", "training", "task", "seed"})
        if plan.task.data == FACTORY:
            # The other keys describe built-in tasks, and would say what is not so.
            settings["task"] = {"data": FACTORY}
        return make_manifest(
            run=plan.run,
            authority=self.enrolled.identity.credentials.authority,
            rounds=plan.rounds,
            members=[names[index] for index in range(plan.agents)],
            settings=settings,
            card=self.card,
            model=self.model.task.model,
        )

    async def agree(self) -> Certified | Failed:
        exchange, manifest = self.exchange, self.manifest()
        exchange.begin_agreement()
        while isinstance(outcome := await exchange.outcome(), Decided):
            digest = await exchange.compute(self._digest, outcome.model, manifest)
            exchange.agreement.endorse(outcome, manifest.digest, digest, self._tally(), time.monotonic())
        return outcome

    def _digest(self, decision: Vector, manifest: Manifest) -> bytes:
        return parameters_digest(self.model.state_dict(torch.tensor(decision)), manifest)

    def _tally(self) -> list[Contribution]:
        replica = self.exchange.replica
        shares = (replica.shares / max(1, replica.applied)).clip(0, 1)
        return [
            Contribution(rounds=rounds, share=share, rows=None if rows < 0 else rows)
            for rounds, share, rows in zip(
                replica.counted.tolist(), shares.tolist(), replica.rows.tolist(), strict=True
            )
        ]


def common_card(card: ModelCard) -> ModelCard:
    """All sites sign one card, and their own code may give the model's class different names."""
    return card.model_copy(update={"model": FACTORY}) if card.data == FACTORY else card


class ConsensusAgent(Agent):
    exchange: ConsensusExchange

    def __init__(self, enrolled: EnrolledAgent) -> None:
        refuse_plugin(enrolled.plan.rule, enrolled.options.rule)
        super().__init__(enrolled, CHANNELS)

    async def linger(self) -> None:
        await self.exchange.serve_the_rest()
        await self._certify(await self.exchange.outcome())
        if self.enrolled.options.stay:
            await asyncio.Event().wait()

    def _set_up(self, handshake: Handshake, saved: Checkpoint | None) -> None:
        enrolled = self.enrolled
        self._replica = AgentConsensusReplica(enrolled.plan, self._model, enrolled.identity.coin_keys, saved)
        self.exchange = ConsensusExchange(enrolled, handshake, self.status, self._replica)
        self._ending = Ending(enrolled, self.exchange, self._model, common_card(self._card))
        self._signatures = 0

    def _save(self) -> None:
        # One of the same round may lack the update that has been made since.
        self._writer.save(self._replica.checkpoint(), again=self._replica.has_update)

    async def _run_rounds(self) -> None:
        await self.exchange.train(self._round_ended)

    def _round_ended(self, tally: Tally, verdict: Verdict) -> None:
        decision = torch.from_numpy(self._replica.decision).unsqueeze(0)
        self._recorder.round_ended(tally.round, tally.following, verdict, decision, self._replica.losses)
        self._writer.offer(self._replica.checkpoint, live=True)

    async def _finish(self) -> None:
        outcome = await self._ending.agree()
        if isinstance(outcome, Failed):
            path = await self.exchange.compute(self._save_own_model)
            raise RunError(
                f"{self.status.name} could not agree on one model with the others: {outcome.reason}. Its own "
                f"model, which nobody has signed, is in {path}. Start it again with the others to try again"
            )
        await self.exchange.compute(self._save_agreed_model, outcome)
        await self._certify(outcome)
        await self.exchange.linger(LAST_SIGNATURES)
        await self._certify(await self.exchange.outcome())
        self._finished()

    def _save_own_model(self) -> Path:
        """It does not replace the signed model of a shorter run."""
        folder = self.enrolled.folder
        path = folder.own_model if (folder.model / CERTIFICATE).exists() else folder.model
        save_model(path, self._model.state_dict(torch.from_numpy(self._replica.decision)), self._ending.card)
        return path

    def _save_agreed_model(self, certified: Certified) -> None:
        replica, rounds = self._replica, self.enrolled.plan.rounds
        changed = certified.model is not replica.decision
        if changed or replica.step.round <= rounds:
            log.info("took the model that the others agreed on")
            replica.adopt(certified.model, rounds)
            self._writer.save(replica.checkpoint(), again=True)
        decision = torch.from_numpy(replica.decision)
        if not self._holds_certified_model():
            save_model(self.enrolled.folder.model, self._model.state_dict(decision), self._ending.card)
        self._recorder.agreed(decision, certified.endorsements[0].parameters.hex(), changed=changed)

    def _holds_certified_model(self) -> bool:
        """From an earlier start. To write it again would leave it for a moment without its certificate."""
        try:
            return verify_model(self.enrolled.folder.model).manifest == self._ending.manifest()
        except GtpdError:
            return False

    async def _certify(self, outcome: Decided | Certified | Failed) -> None:
        """Writes the certificate, if more members have signed since it was last written."""
        if isinstance(outcome, Certified) and len(outcome.endorsements) > self._signatures:
            authority, keyring = self.enrolled.identity.credentials.authority, self.exchange.keyring
            folder, manifest = self.enrolled.folder.model, self._ending.manifest()
            await self.exchange.compute(
                write_certificate, folder, manifest, authority, outcome.endorsements, keyring
            )
            self.status.signatures = self._signatures = len(outcome.endorsements)
