"""Under `gt-pd-c`, real agents end with one signed model, whatever befalls a minority of them."""

import os
import signal
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch

from gtpd.state.certificate import verify_model
from tests.commands import gtpd, started
from tests.faults import KilledBeforeAgreeing, NanGradient, Signalled, SlowUntil
from tests.testbed import until

RULE = {"name": "gt-pd-c", "step_size": 0.5}
ADOPTED = "took the model that the others agreed on"
TASK = """
import torch
import gtpd

def make(agent):
    model = torch.nn.Sequential(torch.nn.Linear(64, 400), torch.nn.BatchNorm1d(400), torch.nn.Linear(400, 1))
    torch.nn.init.normal_(model[0].weight, std=0.1)
    rows = torch.randn(32, 64, generator=torch.Generator().manual_seed(agent.index))
    loss = lambda model, rows: (model(rows) - rows[:, :1]).square().mean()
    adam = lambda parameters: torch.optim.Adam(parameters, 1e-3)
    return gtpd.Task(model, [rows], loss, lambda model: {"accuracy": 1.0}, optimizer=adam)

def rounded(agent):
    task = make(agent)
    weight = task.model[0].weight.data
    weight.copy_(weight.nextafter(torch.ones(())))
    return task

def shifted(agent):
    task = make(agent)
    task.model[0].weight.data[0, 0] += 0.1
    return task
"""


@pytest.fixture
def own_task(testbed, tmp_path):
    def make(**table):
        (file := tmp_path / "normed.py").write_text(TASK)
        settings = {"task": {"factory": f"{file}:make"}, "training": {"local_steps": 2}}
        return testbed(rule={"name": "gt-pd-c"}, **settings | table), file

    return make


def signers(certificate):
    return [each.signature.agent for each in certificate.endorsements]


def weights(bed, agent):
    return safetensors.torch.load_file(bed.folder(agent).model / "model.safetensors")


def in_step_throughout(bed):
    """Their models were alike at each record, and nobody had to take another's at the end."""
    sketches = [[record.decision_sketch for record in bed.history(agent)] for agent in bed.agents]
    return all(each == sketches[0] for each in sketches) and not any(
        bed.events(a, ADOPTED) for a in bed.agents
    )


def test_all_sign_one_model_and_then_another_after_more_rounds(testbed):
    bed = testbed(rounds=30, rule=RULE, network={"agents": 3}, timing={"round_deadline": 30})
    bed.start_all()
    first = bed.one_model()
    bed.start_all()
    assert bed.one_model().endorsements == first.endorsements
    bed.start_all(rounds=60)
    second = bed.one_model()
    assert signers(first) == signers(second) == [0, 1, 2]
    assert (second.manifest.rounds, second.endorsements[0].tally[0].rounds > 30) == (60, True)
    assert second.model_digest != first.model_digest
    assert in_step_throughout(bed)
    assert min(bed.finish()) > 0.85


@pytest.mark.parametrize(
    ("agents", "fault"),
    [
        (3, Signalled(signal.SIGKILL, 20)),
        pytest.param(4, Signalled(signal.SIGSTOP, 20), marks=pytest.mark.chaos),
        pytest.param(4, NanGradient(20), marks=pytest.mark.chaos),
    ],
    ids=["killed", "frozen", "diverged"],
)
def test_the_rest_sign_one_model_without_a_member(testbed, agents, fault):
    bed = testbed(rounds=60, rule=RULE, network={"agents": agents})
    bed.start_all(but=[0])
    bed.start(0, fault)
    certificate = bed.one_model(*bed.agents[1:])
    assert signers(certificate) == list(bed.agents[1:])
    assert bed.status(0).round < 20
    assert certificate.endorsements[0].tally[0].rounds < 20
    assert not bed.folder(0).model.exists()


@pytest.mark.parametrize(
    "absence",
    ["killed", *(pytest.param(each, marks=pytest.mark.chaos) for each in ("frozen", "starts late"))],
)
def test_a_member_that_was_long_away_catches_up_to_the_same_bits_and_counts_again(testbed, tmp_path, absence):
    bed = testbed(rounds=300, rule=RULE, timing={"startup": 3})
    bed.start_all(SlowUntil(tmp_path / "back", after_round=60), but=[0])
    if absence != "starts late":
        bed.start(0, Signalled(signal.SIGKILL if absence == "killed" else signal.SIGSTOP, round=10))
    assert absence != "killed" or bed.exit_code(0) == -signal.SIGKILL
    bed.reach(1, 60)
    if absence == "frozen":
        frozen = psutil.Process(bed.processes[0].pid)
        until(lambda: frozen.status() == psutil.STATUS_STOPPED)
        frozen.resume()
    else:
        bed.start(0)
    until(lambda: bed.status(0).round > 60 and bed.status(0).in_step == 4, "its catching up")
    (tmp_path / "back").touch()
    certificate = bed.one_model()
    assert bed.status(0).skipped > 10
    assert certificate.endorsements[0].tally[0].rounds > 50
    assert not any(bed.folder(agent).proofs.exists() for agent in bed.agents)


def test_a_member_that_missed_the_whole_run_gets_the_model_from_one_that_stays(testbed):
    bed = testbed(rounds=30, rule=RULE, network={"agents": 3}, timing={"startup": 1, "round_deadline": 1})
    bed.start_all(but=[0])
    certificate = bed.one_model(1, 2)
    bed.start(1, stay=True)
    bed.start(0)
    adopted = bed.one_model(0)
    assert (adopted.model_digest, signers(adopted)) == (certificate.model_digest, [0, 1, 2])
    assert bed.events(0, ADOPTED)


def test_without_a_majority_at_the_end_a_site_says_so_keeps_its_model_and_can_try_again(testbed):
    bed = testbed(rounds=20, rule=RULE, network={"agents": 2}, timing={"give_up": 5})
    bed.start(0)
    bed.start(1, KilledBeforeAgreeing())
    assert bed.exit_code(0) == 1
    assert "could not agree on one model" in bed.error(0)
    assert "only 1 of the 2 members reached the end of the run" in bed.error(0)
    own = weights(bed, 0)
    assert "nobody has signed this model" in gtpd("verify", bed.folder(0).model, code=1).stderr
    bed.start_all()
    bed.one_model()
    torch.testing.assert_close(weights(bed, 1), own, rtol=0, atol=0)


def test_buffers_stay_local_and_are_signed_and_rounded_initial_values_are_mended_at_once(own_task):
    bed, file = own_task(rounds=4, network={"agents": 3}, timing={"round_deadline": 60})
    bed.start_all(task=f"{file}:make", but=[0])
    bed.start(0, task=f"{file}:rounded")
    certificate = bed.one_model()
    assert in_step_throughout(bed)
    assert "1.running_mean" in certificate.manifest.buffers
    ours, theirs = weights(bed, 0), weights(bed, 1)
    assert not torch.equal(ours["1.running_mean"], theirs["1.running_mean"])
    assert "3, signed by agent-0 alone" in gtpd("verify", bed.folder(0).model).stdout
    safetensors.torch.save_file(theirs, bed.folder(0).model / "model.safetensors")
    assert "the buffers are not those that were signed" in gtpd("verify", bed.folder(0).model, code=1).stderr


def test_a_model_that_really_starts_elsewhere_is_refused(own_task):
    bed, file = own_task(network={"agents": 2})
    bed.start(0, task=f"{file}:shifted")
    bed.start(1, task=f"{file}:make")
    refused = until(lambda: [agent for agent in bed.agents if bed.processes[agent].exitcode == 2])
    assert "0.weight (float32[400, 64]) starts from other values" in bed.error(refused[0])


@pytest.mark.chaos
def test_sites_on_different_processors_hold_the_same_bits_throughout(own_task):
    bed, file = own_task(rounds=12, network={"agents": 3}, timing={"round_deadline": 120, "startup": 200})
    old = {
        "ATEN_CPU_CAPABILITY": "default",
        "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
        "NUMBA_CPU_NAME": "generic",
        "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
    }
    with ExitStack() as stack:
        processes = []
        for agent, processor in enumerate([old, {}, {}]):
            options = ["--state", bed.folder(agent).path, "--task", f"{file}:make"]
            processes.append(stack.enter_context(started("agent", *options, env=os.environ | processor)))
        for process in processes:
            assert process.wait(250) == 0, process.stderr.read()
    assert len({verify_model(bed.folder(agent).model).model_digest for agent in bed.agents}) == 1
    assert all(bed.status(agent).in_step == 3 and not bed.events(agent, ADOPTED) for agent in bed.agents)
