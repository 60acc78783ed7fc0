"""One agent's task on a table."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from gtpd.plan import Plan
from gtpd.schema import Classes
from gtpd.state.history import ALONE, BASELINE, HELD_OUT
from gtpd.state.model import ModelCard
from gtpd.tabular.dataset import LocalDataset
from gtpd.tabular.metrics import amount_figures, class_figures
from gtpd.tabular.models import answer, table_model
from gtpd.tabular.preconditioner import SAMPLE_ROWS, Preconditioner
from gtpd.tasks.settings import TABLE
from gtpd.training.builtin import Batch, draw_rows, share_offsets
from gtpd.training.flat_model import FlatModel
from gtpd.training.task import Task

# Cross-entropy curves at most half as much as the squared error does, and far less once it is learning.
STEEPEST_FOR_CLASSES, STEEPEST_FOR_AMOUNTS = 4.0, 1.0
# Beside an untrained model, sites with unlike labels disagree so much that a liar can hide among them and
# hold it there. So the balanced loss excuses each site's mix of labels at first. It does so less and less,
# because how the sites differ is part of what there is to learn.
BALANCED_ROUNDS = 300
# The precision of a normal prior on the weights, without which a small table would be learnt by heart.
PRIORS = {"softmax": 1.0, "mlp": 10.0}
# Training alone holds up a round, once.
MOST_ROUNDS_ALONE = 2000
MOMENTUM = 0.9


class TableTasks:
    """An agent's task in the federation, and the one that it would have had alone."""

    def __init__(self, plan: Plan, holding: LocalDataset, device: torch.device) -> None:
        self._plan, self._holding, self._device = plan, holding, device
        self._schema = plan.task.table()
        self._features, self._labels = holding.examples.features, holding.examples.labels
        sample = np.random.default_rng(plan.seed).permutation(holding.train)[:SAMPLE_ROWS]
        steepest = STEEPEST_FOR_CLASSES if self._schema.classes else STEEPEST_FOR_AMOUNTS
        inputs = torch.from_numpy(self._features.inputs(sample))
        self._preconditioner = Preconditioner(inputs, steepest, plan.task.batch_size, device)

    def together(self, first_round: int) -> Task:
        return self._task(first_round, self._holding.pooled, balanced=self._plan.task.loss == "balanced")

    def card(self) -> ModelCard:
        plan = self._plan
        return ModelCard(
            data=TABLE,
            model=plan.task.model,
            input_shape=(self._schema.inputs,),
            classes=self._schema.classes,
            label=self._schema.label,
            columns=plan.task.columns,
            rule=plan.rule.name,
            rounds=plan.rounds,
        )

    def _task(self, first_round: int, rows: int, *, balanced: bool) -> Task:
        """`rows` is how many the model learns from, at all sites."""
        torch.manual_seed(self._plan.seed)
        model = table_model(self._plan.task.model, self._schema).to(self._device)
        weights = [layer.weight for layer in model if isinstance(layer, nn.Linear)]
        weights[0].register_hook(self._preconditioner.shorten)  # type: ignore[no-untyped-call]
        # With two classes only the difference of two weights counts, and it has twice the variance.
        decay = PRIORS[self._plan.task.model] * (2 if self._schema.outputs == 2 else 1) / rows
        rounds, fading = count(first_round), min(BALANCED_ROUNDS, self._plan.rounds / 2)

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            inputs, labels = batch
            excused = max(0.0, 1 - next(rounds) / fading) if balanced else 0.0
            losses = self._losses(model(inputs), labels, excused) * self._preconditioner.weights(inputs)
            return losses.mean() + decay / 2 * sum(weight.square().sum() for weight in weights)

        evaluate = self._evaluate if len(self._holding.held_out) else None
        return Task(model, self._batches(first_round), loss, evaluate)

    def _losses(self, outputs: Tensor, labels: Tensor, excused: float) -> Tensor:
        if self._schema.classes:
            logits = outputs + excused * self._offsets if excused else outputs
            return cross_entropy(logits, labels, reduction="none")
        errors = outputs[:, 0] - labels
        return (errors - excused * errors.mean()).square() / 2

    def _batches(self, first_round: int) -> Iterator[Batch]:
        for round in count(first_round):
            rows = draw_rows(self._plan, self._holding.train, round)
            yield torch.from_numpy(self._features.inputs(rows)), torch.from_numpy(self._labels[rows])

    def _evaluate(self, model: nn.Module) -> dict[str, float]:
        return self._figures(model) | self._yardsticks

    def _figures(self, model: nn.Module) -> dict[str, float]:
        rows, target = self._holding.held_out, self._schema.target
        outputs = torch.cat(list(answer(model, self._features, rows)))
        if isinstance(target, Classes):
            return class_figures(outputs.log_softmax(dim=1).numpy(), self._labels[rows], self._schema.classes)
        return amount_figures(outputs[:, 0].numpy(), self._labels[rows].astype(np.float64), target.scale)

    @cached_property
    def _offsets(self) -> Tensor:
        own = np.bincount(self._labels[self._holding.train], minlength=self._schema.outputs)
        return share_offsets(own / own.sum(), np.array(self._schema.shares)).to(self._device)

    @cached_property
    def _yardsticks(self) -> dict[str, float]:
        """What the agent gets with no model, and with no federation."""
        labels, target = self._labels[self._holding.held_out], self._schema.target
        if isinstance(target, Classes):
            baseline = {"accuracy": float(np.bincount(labels).max() / len(labels))}
        else:
            mean = np.full(len(labels), self._labels[self._holding.train].mean(dtype=np.float64))
            baseline = amount_figures(mean, labels.astype(np.float64), target.scale)
        return {
            **{BASELINE + name: figure for name, figure in baseline.items()},
            **{ALONE + name: figure for name, figure in self._figures(self._trained_alone()).items()},
            HELD_OUT: len(labels),
        }

    @torch.enable_grad()  # type: ignore[no-untyped-call, unused-ignore]
    def _trained_alone(self) -> nn.Module:
        """As the rule `local` would train it."""
        rule, rounds = self._plan.rule, min(self._plan.rounds, MOST_ROUNDS_ALONE)
        task = self._task(1, len(self._holding.train), balanced=False)
        flat_model = FlatModel(task, rule.weight_decay, self._device)
        decision, momentum = flat_model.decision(), None
        for round in range(1, rounds + 1):
            gradient = flat_model.gradient(decision)[1]
            momentum = gradient if momentum is None else gradient.lerp(momentum, MOMENTUM)
            size = rule.step_size_at(round * self._plan.rounds // rounds, self._plan.rounds)
            decision = decision - size * momentum
        task.model.load_state_dict(flat_model.state_dict(decision))
        return task.model
