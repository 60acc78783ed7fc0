"""Real training, of which gtpd and Flower run the very same code. Each site notes where it stands whenever it
evaluates a round's model."""

import json
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import gtpd
from benchmarks import trivial_task
from benchmarks.links import LOOPBACK, Hosts, shaped
from benchmarks.workloads import JOB_VARIABLE, Sockets
from gtpd.tasks.datasets import CLASSES, load_dataset
from gtpd.tasks.models import make_model
from gtpd.tasks.settings import TaskSettings
from gtpd.tasks.splits import split_rows

SITES = 8
LOCAL_STEPS = 32
LINK_BITS_PER_SECOND, ROUND_TRIP_SECONDS = 20e6, 0.05
SKEW = TaskSettings(split="dirichlet", concentration=0.5)
CNN_BATCH_SIZE, CNN_LEARNING_RATE = 32, 3e-3
BANKING77 = "examples.banking77.my_task"


class Race(NamedTuple):
    folder: str
    workload: str
    data: str
    seed: int
    rounds: int
    slow_links: bool = False

    @classmethod
    def inherited(cls) -> Race:
        return cls(*json.loads(os.environ[JOB_VARIABLE]))

    def hosts(self) -> AbstractContextManager[Hosts]:
        """One for each site, then one for Flower's server or our orchestrator, whose link has no limit."""
        rates = [LINK_BITS_PER_SECOND] * SITES + [math.inf]
        return shaped(rates, ROUND_TRIP_SECONDS) if self.slow_links else nullcontext(LOOPBACK)


class Reading(NamedTuple):
    """Since the site's first step."""

    accuracy: float
    seconds: float
    bytes: float


class Workload(NamedTuple):
    # From the data's path, the rows to train on and those held out. The labels come last.
    load: Callable[[str], tuple[TensorDataset, TensorDataset]]
    model: Callable[[], nn.Module]
    task: Callable[[nn.Module, TensorDataset, TensorDataset], gtpd.Task]


@cache
def _fashion(folder: str) -> tuple[TensorDataset, TensorDataset]:
    dataset = load_dataset("fashion-mnist", Path(folder))
    train, test = (
        TensorDataset(torch.tensor(part.images).unsqueeze(1), torch.tensor(part.labels).long())
        for part in (dataset.train, dataset.test)
    )
    return train, test


def _cnn_task(model: nn.Module, train: TensorDataset, held_out: TensorDataset) -> gtpd.Task:
    def evaluate(model: nn.Module) -> dict[str, float]:
        images, labels = held_out.tensors
        guesses = torch.cat([model(part / 255).argmax(dim=1) for part in images.split(250)])
        return {"accuracy": (guesses == labels).float().mean().item()}

    return gtpd.Task(
        model=model,
        batches=DataLoader(train, CNN_BATCH_SIZE, shuffle=True, drop_last=True),
        loss=lambda model, batch: cross_entropy(model(batch[0] / 255), batch[1]),
        evaluate=evaluate,
        optimizer=lambda parameters: torch.optim.AdamW(parameters, CNN_LEARNING_RATE, fused=True),
    )


def encode_banking77(folder: str, path: str) -> None:
    """Runs the frozen layers once, for all the runs of both sides."""
    example = import_module(BANKING77)
    model = example.classifier()
    parts = [example.encode(model, *example.read(Path(folder, name))) for name in ("train.csv", "test.csv")]
    torch.save([part.tensors for part in parts], path)


def _encoded(path: str) -> tuple[TensorDataset, TensorDataset]:
    train, test = (TensorDataset(*tensors) for tensors in torch.load(path, mmap=True))
    return train, test


WORKLOADS = {
    "fashion-mnist": Workload(_fashion, lambda: make_model("cnn", 28, 28, CLASSES), _cnn_task),
    "banking77": Workload(
        _encoded,
        lambda: import_module(BANKING77).classifier(),
        lambda *arguments: import_module(BANKING77).task(*arguments),
    ),
}


def preload(race: Race) -> None:
    """Whatever is slow and starts no thread, so that the sites that are forked afterwards share it."""
    trivial_task.preload()
    if race.workload == "banking77":
        # Encoding the data has fetched the model, and a host behind a slow link has no way out.
        os.environ["HF_HUB_OFFLINE"] = "1"
        import_module(BANKING77)
        import_module("transformers.models.bert.modeling_bert")
    WORKLOADS[race.workload].load(race.data)


def site_task(race: Race, site: int) -> gtpd.Task:
    """A liar comes after the honest sites, and has a copy of one's data."""
    workload, shard = WORKLOADS[race.workload], site % SITES
    train, test = workload.load(race.data)
    torch.manual_seed(race.seed)
    model = workload.model()
    own = split_rows(train.tensors[-1].numpy(), SITES, SKEW, race.seed)[shard]
    task = workload.task(model, TensorDataset(*train[own]), TensorDataset(*test[shard::SITES]))
    assert isinstance(task.batches, DataLoader)
    # So that both sides draw the same batches.
    task.batches.sampler.generator = torch.Generator().manual_seed(race.seed * 2 * SITES + site)
    return _metered(task, Path(race.folder, f"{site}.readings"))


def _metered(task: gtpd.Task, path: Path) -> gtpd.Task:
    sockets, began = Sockets(), []

    def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
        if not began:
            began.append(time.monotonic())
        return task.loss(model, batch)

    def evaluate(model: nn.Module) -> Mapping[str, float]:
        assert task.evaluate
        seconds, sent, metrics = time.monotonic() - began[0], sockets.bytes_sent(), task.evaluate(model)
        with path.open("a") as file:
            print(json.dumps(Reading(metrics["accuracy"], seconds, sent)), file=file)
        return metrics

    return replace(task, loss=loss, evaluate=evaluate)


def readings(race: Race) -> list[Reading]:
    """For each round, the honest sites' mean. Their held-out rows make up the whole test set."""
    paths = (Path(race.folder, f"{site}.readings") for site in range(SITES))
    sites = [list(map(json.loads, path.read_text().splitlines()))[: race.rounds] for path in paths]
    if any(len(site) < race.rounds for site in sites):
        raise SystemExit(f"a site did not evaluate all of {race.rounds} rounds")
    return [Reading(*mean) for mean in np.mean(sites, axis=0).tolist()]


def make(agent: gtpd.AgentInfo) -> gtpd.Task:
    return site_task(Race.inherited(), agent.index)
