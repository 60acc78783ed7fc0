from pathlib import Path

import pytest
import torch

from gtpd.errors import InputError
from gtpd.tasks.datasets import load_dataset
from gtpd.tasks.models import make_model
from gtpd.training.builtin import builtin_task
from gtpd.training.flat_model import FlatModel
from gtpd.training.task import Task
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import parse_run


def flat_model(agent=0, first_round=1, seed=0, **task):
    federation = lay_out(parse_run({"seed": seed, "task": task}, (), source="test", folder=Path()))
    return FlatModel(builtin_task(federation.plan(agent), load_dataset("digits"), first_round))


@pytest.mark.parametrize("model", ["softmax", "mlp", "cnn"])
def test_each_model_starts_alike_everywhere_learns_and_loads_with_plain_torch(model):
    one, other = (flat_model(agent, model=model, split="iid") for agent in (0, 1))
    assert torch.equal(one.decision(), other.decision())
    decision = one.decision()
    for _ in range(200):
        decision = decision - 0.3 * one.gradient(decision)[1]
    assert one.evaluate(decision)["accuracy"] > 0.8
    loaded = make_model(model, 8, 8, 10)
    loaded.load_state_dict(one.state_dict(decision))
    assert torch.equal(torch.nn.utils.parameters_to_vector(loaded.parameters()), decision)


def test_other_initial_values_come_from_another_seed():
    assert not torch.equal(flat_model(model="mlp").decision(), flat_model(model="mlp", seed=1).decision())


def test_a_resumed_flat_model_draws_the_batches_that_it_would_have_drawn():
    straight, resumed = flat_model(), flat_model(first_round=4)
    *_, fourth = (straight.gradient(straight.decision())[1] for _ in range(4))
    assert torch.equal(resumed.gradient(resumed.decision())[1], fourth)


def test_the_balanced_loss_takes_most_of_the_class_mix_out_of_the_gradient():
    def disagreement(loss):
        learners = [flat_model(agent, loss=loss, batch_size=512) for agent in range(5)]
        return torch.stack([each.gradient(each.decision())[1] for each in learners]).var(0).sum()

    assert disagreement("balanced") < disagreement("plain") / 5


def test_a_model_over_the_limit_is_refused():
    with pytest.raises(InputError, match="1073807360 trainable parameters"):
        FlatModel(Task(torch.nn.Linear(1 << 14, 1 << 16, device="meta"), [], loss=None))


def test_batches_are_iterated_again_weight_decay_is_added_and_none_is_an_error():
    def task(batches):
        return Task(
            torch.nn.Linear(1, 1, bias=False), batches, lambda model, batch: batch * model.weight.sum()
        )

    cycling = FlatModel(task([1.0, 2.0]), weight_decay=0.5)
    assert [cycling.gradient(torch.ones(1))[1].item() for _ in range(3)] == [1.5, 2.5, 1.5]
    with pytest.raises(InputError, match="empty"):
        FlatModel(task([])).gradient(torch.ones(1))
