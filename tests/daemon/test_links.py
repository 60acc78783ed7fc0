"""Slow, distant and severed links, and the operator's own hand on an edge."""

import math

import pytest
import safetensors.torch
import torch

from gtpd.tasks.datasets import load_dataset
from tests.faults import HeldUntil, Slow, SlowUntil
from tests.relay import Relay
from tests.testbed import until

WIDE = """
import torch
import gtpd

def make(agent):
    model = torch.nn.Linear(500, 500)
    return gtpd.Task(model, [torch.ones(500)], lambda model, x: model(x).mean(), lambda _: {"accuracy": 1.0})
"""


def weights(bed, agent):
    return safetensors.torch.load_file(bed.folder(agent).model / "model.safetensors")


def recall(bed, agent, labels):
    test, model = load_dataset("digits").test, weights(bed, agent)
    guesses = (torch.tensor(test.images).flatten(1) / 16 @ model["1.weight"].T + model["1.bias"]).argmax(1)
    truth = torch.tensor(test.labels)
    return (guesses == truth)[torch.isin(truth, torch.tensor(labels))].float().mean().item()


@pytest.mark.parametrize("handicap", ["twice as slow", pytest.param("100 ms away", marks=pytest.mark.chaos)])
def test_a_slow_or_distant_agent_keeps_its_say(testbed, handicap):
    # Each of the five holds two digits, so only agent 0 can teach the others its own.
    task = {"split": "by-label", "batch_size": 32, "loss": "plain"}
    bed = testbed(rounds=250, network={"agents": 5}, task=task)
    shard = bed.identity(0).plan.shard
    with Relay(delay=0.1) as relay:
        peers = relay.between(bed, side=[0]) if handicap == "100 ms away" else [{} for _ in bed.agents]
        for agent in bed.agents:
            slow = agent == 0 and handicap == "twice as slow"
            bed.start(agent, Slow(0.02 if slow else 0.01), peers=peers[agent])
        bed.finish()
    assert relay.bytes_relayed or bed.status(0).seconds["gradient"] > 1.4 * bed.status(1).seconds["gradient"]
    assert bed.view(1, 0).missing < 50
    assert recall(bed, 1, [2 * shard, 2 * shard + 1]) > 0.75


def test_the_two_sides_of_a_silent_partition_agree_again_when_it_heals(testbed, tmp_path):
    bed = testbed(rounds=300, network={"agents": 6}, timing={"round_deadline": 1})
    with Relay() as relay:
        for agent, peers in relay.between(bed, side=[0, 1]).items():
            bed.start(agent, SlowUntil(tmp_path / "healed", after_round=150), peers=peers)
        bed.reach(0, 10)
        relay.cut = True
        until(lambda: bed.status(0).phase == "paused", "the smaller side's pause")
        assert "of the 3 neighbours that it needs" in bed.status(0).reason
        # Only a keepalive ping can tell that a link like this is dead.
        until(lambda: not bed.view(2, 0).connected, "the dead link's detection", patience=30)
        bed.reach(2, 150)
        assert bed.status(0).round < 140
        relay.cut = False
        bed.reach(0, 150)
        (tmp_path / "healed").touch()
        assert min(bed.finish()) > 0.9
    one, other = weights(bed, 0)["1.weight"], weights(bed, 5)["1.weight"]
    assert torch.dist(one, other) < 0.02 * other.norm()


def test_an_agent_that_hears_nobody_pauses_then_fails_with_no_model(testbed):
    bed = testbed(timing={"startup": 1, "give_up": 2})
    bed.start(0)
    assert bed.exit_code(0) == 1
    assert "gave up: it has 0 of the 2 neighbours" in bed.error(0)
    assert bed.events(0, "paused")
    assert not bed.folder(0).model.exists()


def test_an_agent_that_cannot_be_dialled_dials_out(testbed):
    bed = testbed(rounds=20, network={"agents": 2})
    bed.start(0, peers={1: bed.free_address()})
    bed.start(1)
    bed.finish()
    assert bed.view(0, 1).kept > 10


def test_the_deny_file_closes_an_edge_and_opens_it_again_without_a_restart(testbed, tmp_path):
    bed = testbed(rounds=10_000, network={"names": ["North", "South", "St. Mary's #2", "West"]})
    deny = tmp_path / "deny.txt"
    bed.start_all(Slow(0.02), but=[1])
    bed.start(1, deny_file=deny)
    bed.reach(1, 5)
    deny.write_text("\ufeff# cut off\r\nnorth\r\n\r\nSt. Mary's #2\r\nnobody\r\n")
    until(lambda: not bed.view(0, 1).connected and not bed.view(2, 1).connected, "both edges' closing")
    until(lambda: bed.status(1).refused.get("denied"), "a refusal")
    before = bed.status(1)
    bed.reach(1, before.round + 10)
    assert [view.denied for view in before.neighbours] == [True, True, False]
    assert bed.view(1, 0).kept == before.neighbours[0].kept
    assert bed.events(1, "deny file names agents that are not neighbours")[0]["lines"] == ["nobody"]
    deny.write_text("")
    until(lambda: bed.view(1, 0).kept > before.neighbours[0].kept, "the edge's return")


@pytest.mark.chaos
def test_a_link_is_kept_while_a_message_takes_longer_to_cross_it_than_a_ping_may(testbed, tmp_path):
    # An update of 1 MB takes 8 s, and a ping is given up after 2 s of silence and 2 s more.
    (file := tmp_path / "wide.py").write_text(WIDE)
    task, rule = f"{file}:make", {"name": "gt-pd-c", "compression": "none"}
    bed = testbed(rounds=1, network={"agents": 2}, task={"factory": task}, rule=rule)
    with Relay() as relay:
        peers = relay.between(bed, side=[0])
        # Agent 1 has nothing to say until agent 0's update has crossed.
        bed.start(0, HeldUntil(tmp_path / "slow"), task=task, peers=peers[0])
        bed.start(1, HeldUntil(tmp_path / "crossed"), task=task, peers=peers[1])
        until(lambda: bed.view(0, 1).connected and bed.view(1, 0).connected)
        streams, relay.bytes_per_second = bed.view(0, 1).streams, 125_000
        crossed = relay.bytes_relayed + 1_000_000
        (tmp_path / "slow").touch()
        until(lambda: relay.bytes_relayed > crossed, "the update's arrival")
        relay.bytes_per_second = math.inf
        (tmp_path / "crossed").touch()
        bed.one_model()
    assert bed.view(0, 1).streams == streams
