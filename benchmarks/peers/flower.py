"""Plain Flower: FedAvg over unencrypted gRPC, with a server and every client in every round."""

import logging
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg

import gtpd
from benchmarks import race_task, trivial_task
from benchmarks.links import LOOPBACK, Hosts
from benchmarks.race_task import LOCAL_STEPS, SITES, Race, Reading
from benchmarks.workloads import STEP_SIZE, Cost, Job, Meter, Values

Fitted = tuple[list[Values], int, dict[str, Any]]
logging.getLogger("flwr").setLevel(logging.ERROR)


class TaskClient(NumPyClient):
    """It keeps its optimiser from round to round, as a gtpd agent does, and sends only what it trains."""

    def __init__(self, task: gtpd.Task, local_steps: int) -> None:
        assert task.optimizer
        self._task, self._local_steps = task, local_steps
        self._parameters = [parameter for parameter in task.model.parameters() if parameter.requires_grad]
        self._optimizer = task.optimizer(self._parameters)
        self._batches = chain.from_iterable(repeat(task.batches))

    def get_parameters(self, config: dict[str, Any]) -> list[Values]:
        return [parameter.detach().numpy() for parameter in self._parameters]

    def fit(self, parameters: list[Values], config: dict[str, Any]) -> Fitted:
        task = self._task
        with torch.no_grad():
            for parameter, values in zip(self._parameters, parameters, strict=True):
                parameter.copy_(torch.from_numpy(values))
            # Here, since Flower's own evaluation would send each client the model a second time.
            if task.evaluate and config["round"] > 1:
                task.evaluate(task.model)
        for batch in islice(self._batches, self._local_steps):
            self._optimizer.zero_grad()
            task.loss(task.model, batch).backward()
            self._optimizer.step()
        # The sites have equal numbers of rows.
        return self.get_parameters({}), 1, {}


class BareClient(NumPyClient):
    """The trivial step as one line of numpy, with no model and no optimiser."""

    def __init__(self, job: Job, index: int) -> None:
        self._job, self._noise, self._meter = job, job.noise(index), Meter(job)

    def get_parameters(self, config: dict[str, Any]) -> list[Values]:
        return [np.zeros(self._job.parameters, np.float32)]

    def fit(self, parameters: list[Values], config: dict[str, Any]) -> Fitted:
        self._meter.round_began()
        return [parameters[0] - STEP_SIZE * self._job.gradient(self._noise, config["round"])], 1, {}


def _federate(
    hosts: Hosts,
    clients: Sequence[Callable[[], NumPyClient]],
    rounds: int,
    round_began: Callable[[], None] = lambda: None,
) -> None:
    """The server is on the last host."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = hosts.address(len(clients)), probe.getsockname()[1]

    def configure(round: int) -> dict[str, int]:
        round_began()
        return {"round": round}

    def serve() -> None:
        strategy = FedAvg(
            fraction_evaluate=0,
            min_fit_clients=len(clients),
            min_available_clients=len(clients),
            on_fit_config_fn=configure,
            # Or it would fetch them from a client, and count against that one's bytes.
            initial_parameters=ndarrays_to_parameters(clients[0]().get_parameters({})),
        )
        start_server(server_address=f"{host}:{port}", config=ServerConfig(rounds), strategy=strategy)

    def work(make: Callable[[], NumPyClient]) -> None:
        client = make().to_client()
        while True:
            with suppress(ConnectionError), socket.create_connection((host, port)):
                break
            time.sleep(0.05)
        start_client(server_address=f"{host}:{port}", client=client, insecure=True)

    with ExitStack() as stack:
        server = stack.enter_context(hosts.running(len(clients), serve))
        for index, make in enumerate(clients):
            stack.enter_context(hosts.running(index, work, make))
        server.join()


def cost(fields: list[Any], bare: bool) -> Cost:
    """Summed over the server and the clients."""
    job = Job(*fields)
    trivial_task.preload()

    def client(index: int) -> NumPyClient:
        return BareClient(job, index) if bare else TaskClient(trivial_task.site_task(job, index), 1)

    _federate(LOOPBACK, [partial(client, n) for n in range(job.workers)], job.rounds, Meter(job).round_began)
    return job.cost(job.workers + 1)


def race(fields: list[Any]) -> list[Reading]:
    race = Race(*fields)
    race_task.preload(race)

    def client(index: int) -> NumPyClient:
        return TaskClient(race_task.site_task(race, index), LOCAL_STEPS)

    with race.hosts() as hosts:
        # A client evaluates a round's model when the next round brings it.
        _federate(hosts, [partial(client, n) for n in range(SITES)], race.rounds + 1)
    return race_task.readings(race)
