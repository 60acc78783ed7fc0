"""`gt`, `gt-pd` and `gt-pd-l`: gradient tracking with probabilistic edge dropout.

The structure is that of Dezhboro, Maleki, Adibi, Amini and Ramirez-Marquez (arXiv 2604.00449). The trust
formula and the constants are our reconstruction.

The tracker is kept as the gradient plus one flow per edge. The two ends' flows cancel, which is what makes
the trackers sum to the gradients; a lost frame breaks that, and the tags let both ends notice and start over.
"""

import math

import torch
from torch import Tensor

from gtpd.rules import numerics
from gtpd.rules.deltas import NeighbourDeltas
from gtpd.rules.rule import Edges, Inbox, Rule, State, Step, Verdict
from gtpd.rules.settings import DropoutSettings, LeakSettings

# Added to the score's denominator on each channel: models may start at zero, and trackers may end there.
SCORE_FLOORS = (1.0, 1e-8)


class GradientTracking(Rule):
    """No defence: every edge is kept, and nothing is clipped."""

    channels = ("decision", "tracker")
    shares_coins = True
    # A restart gives every edge a new stream, which zeroes its flow and tag.
    transient = ("tracker", "correction", "flow", "tag")

    @property
    def radius(self) -> float:
        return math.inf

    @property
    def leak(self) -> float:
        return 0.0

    def trust(self, score: Tensor, edges: Edges) -> Tensor:
        return torch.ones_like(score)

    def start(self, decision: Tensor, edges: Edges) -> State:
        return {
            "decision": decision,
            "flow": decision.new_zeros(*edges.planned.shape, decision.shape[-1]),
            "tag": torch.zeros_like(edges.planned, dtype=torch.int64),
        }

    def absorb(self, state: State, gradient: Tensor, step: Step) -> State:
        flow = state["flow"] * (1 - self.leak) ** step.skipped if step.skipped else state["flow"]
        correction = flow.sum(dim=1)
        return state | {"flow": flow, "correction": correction, "tracker": gradient + correction}

    def tags(self, state: State, edges: Edges) -> Tensor:
        """The last round in which each edge was counted, or 0."""
        return state["tag"]

    def combine(self, state: State, inbox: Inbox, edges: Edges, step: Step) -> tuple[State, Verdict]:
        own = self.publish(state)
        deltas = NeighbourDeltas(inbox, own)
        squares, present = deltas.measure(inbox.present & edges.planned)

        # The smaller of the two norms, so that a huge vector cannot excuse itself.
        theirs, ours = inbox.squared_norms(), numerics.squared_norms(own)
        scores = squares.mT / (2 * theirs.minimum(ours.unsqueeze(1)) + squares.new_tensor(SCORE_FLOORS))
        trust = self.trust(scores.sum(dim=-1), edges)
        kept = present & (inbox.coins < trust)
        clip = numerics.clip_factor(self.radius, squares.mT.sqrt())
        weights = torch.where(kept.unsqueeze(-1), edges.weights.unsqueeze(-1) * clip, 0.0)

        tag = torch.where(inbox.renewed, 0, state["tag"])
        restart = inbox.renewed | ~edges.planned | (present & (inbox.tags != tag))
        flow, gains = state["flow"], weights[..., 1:].to(own.dtype)
        if restart.any():
            flow[restart.nonzero(as_tuple=True)] = 0
        for columns, block in deltas:
            flow[..., columns].addcmul_(gains, torch.as_tensor(block[:, 1])).mul_(1 - self.leak)

        following = {
            "decision": deltas.move(weights[..., 0]).sub_(state["tracker"], alpha=step.size),
            "flow": flow,
            "tag": torch.where(kept, step.round, torch.where(restart, 0, tag)),
        }
        return following, Verdict(present, scores, trust, kept, clip, state["correction"])


class DropoutTracking(GradientTracking):
    """Clips to a fixed radius, and drops edges by the dual-metric score."""

    settings: DropoutSettings

    @property
    def radius(self) -> float:
        return self.settings.tau

    def trust(self, score: Tensor, edges: Edges) -> Tensor:
        if edges.fixed_trust is not None:
            return edges.fixed_trust
        return torch.sigmoid(self.settings.lambda_ * (self.settings.s0 - score))


class LeakyTracking(DropoutTracking):
    """Also lets the flows decay, so that a steady lie cannot pile up in them."""

    settings: LeakSettings

    @property
    def leak(self) -> float:
        return self.settings.beta
