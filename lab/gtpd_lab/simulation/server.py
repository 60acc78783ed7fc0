"""The `server` rule: one shared model, every agent heard, and no graph."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gtpd.codecs.dense import chunk_bytes, measurable
from gtpd.replica import LocalUpdate
from gtpd.rules.rule import Verdict, make_step
from gtpd.rules.server import Server
from gtpd.rules.settings import ServerSettings
from gtpd.state.history import Pace, Record
from gtpd.state.records import CountSketch, RecordBuilder
from gtpd_lab.simulation.coalition import Coalition
from gtpd_lab.simulation.wiring import Wiring


class ServerSimulation:
    def __init__(
        self,
        settings: ServerSettings,
        wiring: Wiring,
        coalition: Coalition,
        initial: Tensor,
        local_update: LocalUpdate,
        local_steps: int = 0,
    ) -> None:
        self._local_steps = local_steps
        self._local_update, self._round, self._rounds = local_update, 0, wiring.federation.run.rounds
        federation, rows = wiring.federation, len(wiring.plans)
        honest = federation.honest
        attackers = [agent for agent in federation.attackers if agent not in wiring.removed]
        # An attack that tailors its frames to each victim has only the server to tell, so each attacker
        # sends the frame meant for a different honest agent.
        receivers = {agent: honest[n % len(honest)] for n, agent in enumerate(attackers)}
        workers = sorted((*honest, *attackers))
        self._senders = [divmod(coalition.sender(receivers.get(n, n), n), rows) for n in workers]
        self._server = Server(settings, len(workers), len(attackers))
        self._coalition = coalition
        self._random = np.random.default_rng([federation.run.seed, 1])
        self._momentum = initial.new_zeros(rows, len(initial))
        self._records = RecordBuilder([()] * rows, CountSketch(len(initial), federation.run.seed))
        no_edges = initial.new_zeros(rows, 0, dtype=torch.bool)
        no_figures = no_edges.double().unsqueeze(-1)
        self.decisions, no_correction = initial.expand(rows, -1), torch.zeros_like(initial).expand(rows, -1)
        self._verdict = Verdict(no_edges, no_figures, no_edges.double(), no_edges, no_figures, no_correction)

    @property
    def bytes_sent(self) -> list[int]:
        """Each worker's vector, once a round. What the server sends back is no agent's."""
        rows, width = self.decisions.shape
        return [self._round * chunk_bytes(1, width, difference=False)] * rows

    def advance(self) -> None:
        self._round += 1
        step = make_step(self._server.settings, self._round, self._rounds, self._local_steps)
        losses, gradients = self._local_update(self.decisions, step)
        self._momentum = (
            gradients if self._local_steps else self._server.absorb(self._momentum, gradients, step)
        )
        layers = self._coalition.layers(self._momentum.unsqueeze(1), ("tracker",), step)
        vectors = torch.cat([layers[layer][row] for layer, row in self._senders])
        # One value is enough for the server to leave a row out.
        vectors[:, 0].masked_fill_(~torch.as_tensor(measurable(vectors.unsqueeze(1))), torch.nan)
        coins = torch.from_numpy(self._random.random(len(vectors)))
        decision = self._server.step(self.decisions[0], vectors, step, coins)
        self.decisions = decision.expand_as(self.decisions)
        self._records.add(self._verdict, losses)

    def close(self, round: int, metrics: Sequence[Mapping[str, float]], pace: Pace) -> list[Record]:
        return self._records.close(round, self.decisions, self._verdict, metrics, pace)
