"""A rule of your own: step, then move towards each neighbour by no more than a fixed radius.

    [rule]
    name = "my_rule.py:MyRule"
    radius = 0.5

Every tensor has a leading agent axis, so the same code runs in the simulator and in a daemon.
"""

from types import MappingProxyType

import torch
from torch import Tensor

from gtpd import Rule
from gtpd.rules.rule import Edges, Inbox, State, Step, Verdict


class MyRule(Rule):
    channels = ("decision",)
    constants = MappingProxyType({"radius": 1.0})

    def start(self, decision: Tensor, edges: Edges) -> State:
        return {"decision": decision}

    def absorb(self, state: State, gradient: Tensor, step: Step) -> State:
        return {"decision": state["decision"] - step.size * gradient}

    def combine(self, state: State, inbox: Inbox, edges: Edges, step: Step) -> tuple[State, Verdict]:
        own = state["decision"]
        deltas = inbox.vectors[:, :, 0] - own.unsqueeze(1)
        lengths = deltas.norm(dim=-1, keepdim=True)
        present = inbox.present & edges.planned & lengths[..., 0].isfinite()
        clip = (self.constants["radius"] / lengths).clamp(max=1)
        # An absent slot may hold NaN, so select it out: multiplying by zero would not do.
        pulls = torch.where(present.unsqueeze(-1), clip * deltas, 0.0)
        decision = own + (edges.weights.to(own.dtype).unsqueeze(-1) * pulls).sum(dim=1)
        verdict = Verdict(
            present, scores=lengths, trust=present.double(), kept=present, clip=clip, correction=0 * own
        )
        return {"decision": decision}, verdict
