"""The graph as tensors: who runs the rule, who is in which slot, and each edge's coins."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gtpd.plan import Neighbour, Plan
from gtpd.roster import CoinKeys, Roster, derive_key
from gtpd.rules.rule import Edges
from gtpd_orchestrator.attacks import NO_ATTACK
from gtpd_orchestrator.federation import Federation


class Wiring:
    """One row for each agent that runs the rule: the honest ones first, then the insiders."""

    def __init__(self, federation: Federation, insiders: list[int], device: torch.device) -> None:
        self.federation, self.device = federation, device
        self.honest = len(federation.honest)
        self.plans = [federation.plan(agent) for agent in (*federation.honest, *insiders)]
        self.rows = {plan.index: row for row, plan in enumerate(self.plans)}
        self.neighbours = [[neighbour.index for neighbour in plan.neighbours] for plan in self.plans]
        self.slots = max(map(len, self.neighbours))
        self.removed = {agent for agent, group in federation.attackers.items() if group.attack == NO_ATTACK}
        self.planned = self.table(lambda _, other: other.index not in self.removed, torch.bool)
        self.byzantine = self.planned & self.table(
            lambda _, other: other.index in federation.groups, torch.bool
        )

    def table(self, entry: Callable[[Plan, Neighbour], float], dtype: torch.dtype) -> Tensor:
        """One entry (A, K) for each agent and neighbour."""
        rows = [[entry(plan, other) for other in plan.neighbours] for plan in self.plans]
        # numpy reads nested lists several times faster than torch.
        padded = np.array([row + [0] * (self.slots - len(row)) for row in rows], float)
        return torch.as_tensor(padded, dtype=dtype, device=self.device)

    def edges(self, block: slice) -> Edges:
        settings = self.federation.run.simulation
        fixed_trust = None
        if settings.p_h is not None and settings.p_b is not None:
            tiers = torch.tensor([settings.p_h, settings.p_b], dtype=torch.float64, device=self.device)
            hostile = self.byzantine.clone()
            hostile[self.honest :] = True
            fixed_trust = tiers[hostile[block].long()]
        faulty = self.byzantine.sum(dim=1)
        # An insider has nothing to fear from its accomplices.
        faulty[self.honest :] = 0
        return Edges(self.planned[block], self._weights[block], fixed_trust, faulty[block])

    @cached_property
    def _weights(self) -> Tensor:
        return self.table(lambda _, other: other.weight, torch.float64)

    @cached_property
    def adjacency(self) -> Tensor:
        """(H, H), among the honest agents."""
        linked = np.zeros((self.honest, len(self.plans)), np.float32)
        for row, neighbours in zip(linked, self.neighbours, strict=False):
            row[[self.rows[other] for other in neighbours if other in self.rows]] = 1
        return torch.as_tensor(linked[:, : self.honest], device=self.device)

    @cached_property
    def opposite(self) -> Tensor:
        """For each slot, where the same edge's other end is in a flattened (A, K) table. A forger has no
        row: its edges point back at themselves, so that it mirrors each victim's tag."""

        def place(plan: Plan, other: Neighbour) -> int:
            one, two = (other.index, plan.index) if other.index in self.rows else (plan.index, other.index)
            return self.rows[one] * self.slots + self.neighbours[self.rows[one]].index(two)

        return self.table(place, torch.int64)

    def rosters(self, keys: Mapping[int, CoinKeys]) -> list[Roster]:
        """Agents without keys get some made from the seed."""
        return [
            Roster(plan.index, neighbours, keys.get(plan.index) or _seeded_keys(plan))
            for plan, neighbours in zip(self.plans, self.neighbours, strict=True)
        ]


def _seeded_keys(plan: Plan) -> CoinKeys:
    seed = plan.seed.to_bytes(8)
    edges = {
        other.index: derive_key(seed, "edge", *sorted((plan.index, other.index))) for other in plan.neighbours
    }
    return CoinKeys(edges, derive_key(seed, "secret", plan.index))
