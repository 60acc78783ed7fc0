"""A task's own optimiser on real daemons."""

import signal

import pytest

from gtpd.state.checkpoints import Checkpoints
from gtpd.training.optimizer import OPTIMIZER
from gtpd.training.packing import unpack
from tests.commands import gtpd
from tests.faults import Signalled

STEPS, ROUNDS = 3, 150
TASK = """
import torch
import gtpd

def make(agent, optimizer=lambda parameters: torch.optim.Adam(parameters, 0.1)):
    return gtpd.Task(
        torch.nn.Linear(2, 1),
        [torch.eye(2)],
        lambda model, batch: (model(batch) - agent.index).square().mean(),
        lambda model: {"accuracy": 1.0},
        optimizer=optimizer,
        scheduler=optimizer and (lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)),
    )

def bare(agent):
    return make(agent, None)
"""


def own_task(testbed, tmp_path, steps, rule="gt-pd-a"):
    (file := tmp_path / "stepping.py").write_text(TASK)
    table = {"task": {"factory": f"{file}:make"}, "training": {"local_steps": steps}, "rule": {"name": rule}}
    return testbed(rounds=ROUNDS, network={"agents": 3}, timing={"wait": "strict"}, **table), file


@pytest.mark.parametrize("rule", ["gt-pd-a", "gt-pd-c"])
def test_adams_step_count_and_the_learning_rate_go_on_after_a_restart(testbed, tmp_path, rule):
    bed, file = own_task(testbed, tmp_path, STEPS, rule)
    bed.start_all(task=f"{file}:make", rounds=ROUNDS // 2)
    bed.finish()
    bed.start_all(task=f"{file}:make", rounds=ROUNDS)
    bed.finish()
    checkpoint = Checkpoints(bed.folder(0), f"{bed.identity(0).plan.run}/0").load()
    saved = unpack(checkpoint.state, OPTIMIZER)
    assert saved["state"][0]["step"] == STEPS * ROUNDS
    assert saved["groups"][0]["lr"] == pytest.approx(0.1 * 0.99 ** (STEPS * ROUNDS))
    report = gtpd("check", "--state", bed.folder(0).path, "--task", f"{file}:make").stdout
    assert "3 local steps of Adam with ExponentialLR" in report


def test_under_gt_pd_c_a_stopped_site_goes_on_with_its_optimiser_and_takes_no_step_twice(testbed, tmp_path):
    bed, file = own_task(testbed, tmp_path, STEPS, "gt-pd-c")
    bed.start_all(task=f"{file}:make", but=[0])
    # It stops once it has made its update for this round.
    bed.start(0, Signalled(signal.SIGTERM, round=40), task=f"{file}:make")
    assert bed.exit_code(0) == 0
    bed.start(0, task=f"{file}:make")
    bed.one_model()
    checkpoint = Checkpoints(bed.folder(0), f"{bed.identity(0).plan.run}/0").load()
    assert bed.events(0, "resuming")[-1]["round"] == 40
    assert unpack(checkpoint.state, OPTIMIZER)["state"][0]["step"] == STEPS * ROUNDS
    assert not bed.events(0, "took the model that the others agreed on")


def test_a_site_whose_task_alone_has_no_optimiser_is_told_so(testbed, tmp_path):
    bed, file = own_task(testbed, tmp_path, 1)
    bed.start_all(task=f"{file}:make", but=[2])
    bed.start(2, task=f"{file}:bare")
    assert bed.exit_code(2)
    assert "only one of the two tasks has an optimizer" in bed.error(2)


def test_a_rule_that_needs_gradients_refuses_a_tasks_optimiser_at_the_start(testbed, tmp_path):
    bed, file = own_task(testbed, tmp_path, 1, "gt")
    bed.start(0, task=f"{file}:make")
    assert bed.exit_code(0) == 2
    assert "gt tracks one gradient a round" in bed.error(0)
