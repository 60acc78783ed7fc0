"""What an agent trains, and how an error in the user's own code is reported."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gtpd import plugins
from gtpd.errors import GtpdError, InputError


@dataclass(frozen=True)
class AgentInfo:
    """What a factory is told of the agent that it makes a task for."""

    index: int
    count: int  # of all the run's agents
    name: str
    seed: int  # this agent's own, below 2³²
    data: Path | None
    # The model and the training batches are moved here; `evaluate` moves its own.
    device: torch.device


MakeOptimizer = Callable[[list[Tensor]], torch.optim.Optimizer]
MakeScheduler = Callable[[torch.optim.Optimizer], Any]


@dataclass(frozen=True)
class Task:
    """A model, this agent's batches, and how to judge the one on the other."""

    model: nn.Module
    # One batch for each local step; iterated again whenever it ends.
    batches: Iterable[Any]
    loss: Callable[[nn.Module, Any], Tensor]
    evaluate: Callable[[nn.Module], Mapping[str, float]] | None = None
    # From the trainable parameters. It takes the place of the one in `[training]`.
    optimizer: MakeOptimizer | None = None
    # Stepped after each step of the optimiser.
    scheduler: MakeScheduler | None = None
    # The longest that a batch's gradient may be.
    clip_norm: float | None = None
    # How many the agent trains on. For a DataLoader it need not be given.
    rows: int | None = None


PLUMBING = (str(Path(__file__).parent), plugins.__file__)


@contextmanager
def blaming(what: str | Path) -> Iterator[None]:
    try:
        yield
    except GtpdError:
        raise
    except (Exception, SystemExit) as error:
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(PLUMBING)]
        raise InputError(f"{what} failed:\n{''.join(trace.format()).rstrip()}") from None
