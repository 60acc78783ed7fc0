"""A table trained by local steps."""

import torch

from gtpd.loading import load_task
from gtpd.rules.rule import Step
from gtpd.training.flat_model import FlatModel
from gtpd.training.local_update import LocalTraining
from tests.tabular.test_learning import federation, final, linear, normal

SGD = ("rule.name=gt-pd-a", "rounds=20", "training.optimizer=sgd", "training.local_steps=8")


def test_the_model_trained_alone_takes_the_local_steps_too(tmp_path):
    for metrics in final(federation(tmp_path, *linear(normal(1000, 4)), *SGD)):
        assert min(metrics["r2"], metrics["alone_r2"]) > 0.95


def test_the_balanced_loss_fades_by_the_round_and_not_by_the_batch(tmp_path):
    def change(loss, round):
        run = federation(tmp_path, *linear(normal(300, 4)), *SGD, f"task.loss={loss}")
        model = FlatModel(load_task(run.plan(0), run.run.sources(0)).task)
        return LocalTraining(run.plan(0), model).update(model.decision(), Step(round, 1.0))[1]

    assert not torch.equal(change("balanced", 9), change("plain", 9))
    assert torch.equal(change("balanced", 10), change("plain", 10))
