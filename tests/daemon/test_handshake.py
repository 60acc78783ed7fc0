"""Which initial values pass for the same model's."""

import copy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from gtpd.daemon.handshake import Handshake
from gtpd.training.task import Task
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import parse_run


def handshake(model):
    plan = lay_out(parse_run({}, (), source="test", folder=Path())).plan(0)
    return Handshake(plan, SimpleNamespace(task=Task(model, [], loss=None), data_digest=b""))


def pair(change, dtype=torch.float32, *, frozen=False):
    torch.manual_seed(0)
    model = torch.nn.Linear(400, 400, dtype=dtype)
    model.weight.requires_grad_(not frozen)
    other = copy.deepcopy(model)
    change(other.weight.data)
    return handshake(model), handshake(other)


def rounded(weight):
    weight[::7] = weight[::7].nextafter(torch.ones((), dtype=weight.dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_that_differ_in_their_last_bits_pass_both_ways(dtype):
    one, other = pair(rounded, dtype)
    assert one.hello.initial_values != other.hello.initial_values
    assert one.difference(other.hello) == other.difference(one.hello) == ""


def test_the_fingerprint_is_that_of_the_model_and_not_of_the_processor():
    assert len({each.fingerprint for each in pair(rounded)}) == 1
    assert len({each.fingerprint for each in pair(torch.nn.init.normal_)}) == 2
    assert len({each.fingerprint for each in pair(rounded, frozen=True)}) == 2


@pytest.mark.parametrize(
    "change",
    [
        torch.nn.init.normal_,
        lambda weight: weight.mul_(1.001),
        lambda weight: weight.copy_(weight.T.clone()),
        lambda weight: weight[-1, -1:].add_(0.05),
        lambda weight: weight.fill_(torch.nan),
    ],
    ids=["drawn again", "scaled", "transposed", "one value", "ruined"],
)
def test_other_values_are_refused_by_name(change):
    one, other = pair(change)
    assert "weight (float32[400, 400]) starts from other values" in one.difference(other.hello)


def test_frozen_values_must_be_the_same_bits_since_nothing_would_mend_them():
    one, other = pair(rounded, frozen=True)
    assert "frozen parameter weight" in one.difference(other.hello)


def test_a_peer_that_sends_no_sketches_needs_the_same_bits():
    for change, refused in ((rounded, True), (torch.clone, False)):
        one, other = pair(change)
        other.hello.ClearField("initial_sketches")
        assert bool(one.difference(other.hello)) == refused
