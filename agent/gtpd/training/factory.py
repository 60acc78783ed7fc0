"""A task made by the user's own function, named as "my_task.py:make"."""

import gc
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, SubsetRandomSampler

from gtpd.config import suggest
from gtpd.errors import InputError
from gtpd.plan import Plan
from gtpd.plugins import parse_factory, run_as_module
from gtpd.training.task import AgentInfo, Task, blaming

# Each becomes a series in Prometheus and a number in every record.
MAX_METRICS = 64

# DataLoader forks its workers. Collecting one of the parent's gRPC objects there could wait for ever on a
# lock that another thread held at the fork.
os.register_at_fork(after_in_child=gc.freeze)


def factory_task(name: str, plan: Plan, data: Path | None, device: torch.device, first_round: int) -> Task:
    file, function = parse_factory(name)
    if not file.is_file():
        raise InputError(f"{file}: no such file; check the task's path")
    agent = AgentInfo(plan.index, plan.agents, plan.name, _draw_seed(plan.seed, plan.index), data, device)
    with blaming(file):
        makers = {key: value for key, value in vars(_imported(file.resolve())).items() if callable(value)}
        if function not in makers:
            raise InputError(
                f"{file}: has no function named {function}; {suggest(function, [*makers, 'make'])}"
            )
        _seed_all(_draw_seed(plan.seed))
        task = makers[function](agent)
    if not isinstance(task, Task) or not isinstance(task.model, nn.Module):
        raise InputError(f"{name}: should return gtpd.Task(model=a_torch_module, batches=..., loss=...)")
    # From here on agents must differ, in their shuffling and dropout, and a restart must not repeat itself.
    _seed_all(_draw_seed(plan.seed, plan.index, first_round))
    for key, kind in (("clip_norm", Real), ("rows", Integral)):
        value = getattr(task, key)
        if value is not None and not (isinstance(value, kind) and float(value) > 0):
            raise InputError(
                f"{name}: the task's {key} is {value!r}; give a positive number, or leave it out"
            )
    return replace(
        task,
        batches=_Batches(task, file),
        loss=_loss(
            task, file, keeps_steps=plan.training.takes_steps(own_optimizer=task.optimizer is not None)
        ),
        evaluate=_evaluation(task, file),
        rows=int(task.rows) if task.rows else _rows_of(task.batches),
    )


def _rows_of(batches: object) -> int | None:
    if not isinstance(batches, DataLoader):
        return None
    # Such a sampler is the usual way to give a site its part of a larger dataset.
    rows = batches.sampler if isinstance(batches.sampler, SubsetRandomSampler) else batches.dataset
    return len(rows) if isinstance(rows, Sized) else None


def _draw_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1)[0])


def _seed_all(seed: int) -> None:
    for seed_one in (torch.manual_seed, np.random.seed, random.seed):
        seed_one(seed)


@cache
def _imported(file: Path) -> ModuleType:
    """Like a script, it may import its siblings. Under its own name, workers can unpickle its classes."""
    sys.path.insert(0, str(file.parent))
    name = f"gtpd_task_{file.stem}" if file.stem in sys.modules else file.stem
    return run_as_module(file.read_bytes(), file, name)


class _Batches:
    def __init__(self, task: Task, file: Path) -> None:
        self._batches, self._file = task.batches, file

    def __iter__(self) -> Iterator[Any]:
        with blaming(self._file):
            yield from self._batches


def _loss(task: Task, file: Path, *, keeps_steps: bool) -> Callable[[nn.Module, Any], Tensor]:
    """Unless the agent `keeps_steps`, only the gradient is used, and the parameters are overwritten."""

    def refuse_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        if not held.isdisjoint(task.model.parameters()):
            raise InputError(
                f"{file}: the task's loss steps an optimiser, and that step would be discarded; only return "
                "the loss, and give the task optimizer=lambda parameters: torch.optim.AdamW(parameters)"
            )

    def loss(model: nn.Module, batch: Any) -> Tensor:
        with blaming(file), nullcontext() if keeps_steps else register_optimizer_step_pre_hook(refuse_step):
            value = task.loss(model, batch)
        if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
            raise InputError(
                f"{file}: the task's loss should return one number as a tensor that depends on the model; "
                "take its .mean(), and leave out .item() and .detach()"
            )
        return value

    return loss


def _evaluation(task: Task, file: Path) -> Callable[[nn.Module], Mapping[str, float]]:
    def evaluate(model: nn.Module) -> Mapping[str, float]:
        with blaming(file):
            metrics = task.evaluate(model) if task.evaluate else {}
        try:
            numbers = {str(name): float(value) for name, value in metrics.items()}
        except AttributeError, TypeError, ValueError, RuntimeError:
            raise InputError(
                f'{file}: evaluate should return names with one number each, as {{"accuracy": 0.9}}'
            ) from None
        if len(numbers) > MAX_METRICS:
            raise InputError(
                f"{file}: the task's evaluate gives {len(numbers)} metrics; give at most {MAX_METRICS}"
            )
        return numbers

    return evaluate
