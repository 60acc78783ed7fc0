"""One agent's task on built-in data."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from gtpd.plan import Plan
from gtpd.state.model import ModelCard
from gtpd.tasks.datasets import CLASSES, Dataset, Examples
from gtpd.tasks.models import make_model
from gtpd.tasks.splits import Rows, split_rows
from gtpd.training.flat_model import CPU
from gtpd.training.task import Task

Batch = tuple[Tensor, Tensor]
EVALUATION_BATCH = 1000
# Keeps the offset of a class that the agent lacks finite.
SHARE_FLOOR = 0.01


def builtin_task(plan: Plan, dataset: Dataset, first_round: int = 1, device: torch.device = CPU) -> Task:
    settings, train = plan.task, dataset.train
    rows = shard_rows(plan, dataset)
    offsets = (
        logit_offsets(train.labels[rows], train.labels).to(device) if settings.loss == "balanced" else 0.0
    )

    def batches() -> Iterator[Batch]:
        for round in count(first_round):
            yield to_batch(train, draw_rows(plan, rows, round), dataset.brightest)

    torch.manual_seed(plan.seed)
    _, height, width = train.images.shape
    return Task(
        model=make_model(settings.model, height, width, CLASSES),
        batches=batches(),
        loss=lambda model, batch: cross_entropy(model(batch[0]) + offsets, batch[1]),
        evaluate=lambda model: _evaluate(model, dataset, device),
    )


def model_card(plan: Plan, dataset: Dataset) -> ModelCard:
    return ModelCard(
        data=plan.task.data,
        model=plan.task.model,
        input_shape=(1, *dataset.train.images.shape[1:]),
        input_divisor=dataset.brightest,
        classes=[str(label) for label in range(CLASSES)],
        rule=plan.rule.name,
        rounds=plan.rounds,
    )


def shard_rows(plan: Plan, dataset: Dataset) -> Rows:
    if plan.shard is None:
        return np.arange(len(dataset.train.labels))
    return split_rows(dataset.train.labels, plan.shards, plan.task, plan.seed)[plan.shard]


def draw_rows(plan: Plan, rows: Rows, round: int) -> Rows:
    """A round's batch. It depends on no earlier draw, so a restart has no random state to restore."""
    random = np.random.default_rng([plan.seed, plan.index, round])
    return rows[random.integers(len(rows), size=plan.task.batch_size)]


def to_batch(examples: Examples, rows: Rows, brightest: int) -> Batch:
    images = torch.from_numpy(examples.images.take(rows, axis=0)).unsqueeze(-3)
    return images.float().div_(brightest), torch.from_numpy(examples.labels[rows]).long()


def logit_offsets(own_labels: NDArray[np.uint8], all_labels: NDArray[np.uint8]) -> Tensor:
    return share_offsets(*(np.bincount(y, minlength=CLASSES) / len(y) for y in (own_labels, all_labels)))


def share_offsets(own: NDArray[np.float64], overall: NDArray[np.float64]) -> Tensor:
    """The balanced loss: these offsets explain the agent's class mix, so that its gradient need not."""
    return torch.from_numpy(np.log((own + SHARE_FLOOR) / (overall + SHARE_FLOOR))).float()


def _evaluate(model: nn.Module, dataset: Dataset, device: torch.device) -> dict[str, float]:
    total = len(dataset.test.labels)
    correct = loss = 0.0
    for rows in np.array_split(np.arange(total), -(-total // EVALUATION_BATCH)):
        images, labels = to_batch(dataset.test, rows, dataset.brightest)
        logits = model(images.to(device)).cpu()
        correct += (logits.argmax(dim=1) == labels).sum().item()
        loss += cross_entropy(logits, labels, reduction="sum").item()
    return {"accuracy": correct / total, "test_loss": loss / total}
