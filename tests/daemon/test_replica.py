"""One agent's mathematics, fed by hand."""

import numpy as np
import pytest
import torch

from gtpd.plan import Plan
from gtpd.replica import AgentReplica
from gtpd.rounds.machine import Close
from gtpd.rounds.mailbox import Frame
from gtpd.rules.registry import make_rule
from gtpd.training.flat_model import FlatModel
from gtpd.training.task import Task


@pytest.mark.parametrize(("rule", "moved"), [("gossip", 0.5), ("local", 0.0)])
def test_after_an_absence_an_agent_follows_its_neighbours_unless_it_learns_alone(testbed, rule, moved):
    bed = testbed(rule={"name": rule})
    plan = Plan.model_validate_json(bed.folder(0).plan.read_bytes())
    flat_model = FlatModel(
        Task(torch.nn.ParameterList([torch.zeros(3)]), [0.0], loss=lambda model, zero: zero * model[0].sum())
    )
    replica = AgentReplica(plan, make_rule(plan.rule), flat_model, bed.identity(0).coin_keys)
    anchors = [Frame(90, np.ones((1, 3), np.float32))] * 3
    replica.close(Close(1, 90, frames={}, renewed=set(), denied=set(), anchors=anchors))
    assert replica.committed.state["decision"].tolist() == [[moved] * 3]
