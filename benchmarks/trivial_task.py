"""A model of any size whose gradient costs next to nothing, and which meters the process that trains it."""

import os
from collections.abc import Iterator
from importlib import import_module
from itertools import count, islice
from typing import Any

import torch
from torch import Tensor, nn

import gtpd
from benchmarks.workloads import STEP_SIZE, Job, Meter, peak_bytes


def preload() -> None:
    """Making an optimiser imports this, which takes a second in each process that is forked without it."""
    import_module("torch._dynamo")


def site_task(job: Job, site: int) -> gtpd.Task:
    noise, meter = job.noise(site), Meter(job)

    def batches() -> Iterator[Tensor]:
        for round in count():
            meter.round_began()
            yield torch.from_numpy(job.gradient(noise, round))

    return gtpd.Task(
        model=nn.ParameterList([torch.zeros(job.parameters)]),
        batches=batches(),
        loss=lambda model, batch: model[0].dot(batch),
        optimizer=lambda parameters: torch.optim.SGD(parameters, STEP_SIZE),
    )


def train_alone(fields: list[Any]) -> int:
    """The peak memory of a plain training loop, in bytes."""
    task = site_task(job := Job(*fields), 0)
    assert task.optimizer
    optimizer = task.optimizer(list(task.model.parameters()))
    for batch in islice(task.batches, job.rounds):
        optimizer.zero_grad()
        task.loss(task.model, batch).backward()
        optimizer.step()
    return peak_bytes(os.getpid())


def make(agent: gtpd.AgentInfo) -> gtpd.Task:
    return site_task(Job.inherited(), agent.index)
