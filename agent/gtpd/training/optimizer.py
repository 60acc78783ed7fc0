"""The optimiser and the scheduler of an agent's local steps: the task's own, or those of `[training]`."""

import inspect
import logging
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gtpd.errors import InputError
from gtpd.plan import Plan
from gtpd.rules.settings import MOMENTUM, MomentumSettings
from gtpd.state.checkpoints import raw_bytes
from gtpd.tasks.training import DEFAULT_LEARNING_RATES
from gtpd.training.packing import pack, unpack
from gtpd.training.task import MakeOptimizer, MakeScheduler, blaming

log = logging.getLogger(__name__)
# Before the name of each of the optimiser's tensors, where they are kept beside a rule's state.
OPTIMIZER = "optimizer/"


class LocalOptimizer:
    """It steps `masters`: the parameters themselves, or float32 copies of those of a narrower type, in
    which a small step would be lost to rounding."""

    def __init__(
        self,
        plan: Plan,
        parameters: Sequence[Tensor],
        make_optimizer: MakeOptimizer | None = None,
        make_scheduler: MakeScheduler | None = None,
    ) -> None:
        self._plan = plan
        self.masters = [p if p.itemsize >= 4 else p.detach().float().requires_grad_() for p in parameters]
        self._copies = {
            p: master for p, master in zip(parameters, self.masters, strict=True) if p is not master
        }
        if make_optimizer:
            self._optimizer = _task_optimizer(make_optimizer, parameters)
            _substitute(self._optimizer, self._copies)
            if plan.training.optimizer:
                log.warning("the task's optimizer takes the place of training.optimizer and its settings")
        else:
            self._optimizer = _planned_optimizer(plan, self.masters)
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._scheduler = _task_scheduler(make_scheduler, self._optimizer) if make_scheduler else None
        self._steps = 0
        self.name = type(self._optimizer).__name__
        # Both say what was asked for, so that a restart can tell whether it is still the same.
        sizes = [[p.numel() for p in group["params"]] for group in self._optimizer.param_groups]
        self._kind = [self.name, sizes]
        self._settings = _digest([type(self._scheduler).__name__, self._schedule()])

    def __str__(self) -> str:
        scheduler = f" with {type(self._scheduler).__name__}" if self._scheduler else ""
        return self.name + scheduler

    def step(self, backward: Callable[[], Tensor], round: int) -> Tensor:
        """One step, and the loss before it. `backward` puts the batch's gradient in `masters` and returns
        its loss. L-BFGS calls it several times."""
        losses = []

        def closure() -> Any:
            self.round_masters()
            losses.append(backward())
            return losses[-1]

        if not self._needs_closure:
            losses.append(backward())
        with blaming(f"the optimiser {self.name}"), self._scaled(round):
            self._optimizer.step(closure) if self._needs_closure else self._optimizer.step()
        self.round_masters()
        self._steps += 1
        self._step_scheduler()
        return losses[0]

    @torch.no_grad()
    def round_masters(self) -> None:
        """Brings the narrow parameters up to date with their float32 copies."""
        for parameter, master in self._copies.items():
            parameter.copy_(master)

    def state(self) -> dict[str, Tensor]:
        """The optimiser's own tensors, not copies."""
        asked = {"kind": self._kind, "settings": self._settings, "steps": self._steps}
        with blaming(f"saving the state of {self}"):
            return pack(
                asked | self._schedule() | {"state": self._optimizer.state_dict()["state"]}, OPTIMIZER
            )

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """What the task says now wins over what it said before the restart."""
        saved = unpack(tensors, OPTIMIZER)
        if saved is None or not saved["steps"]:
            return
        same_kind = saved["kind"] == self._kind
        unchanged = same_kind and saved["settings"] == self._settings
        self._steps = saved["steps"]
        with blaming(f"restoring the state of {self}"):
            if same_kind:
                groups = self._schedule()["groups"]
                if unchanged:
                    groups = [now | before for now, before in zip(groups, saved["groups"], strict=True)]
                self._optimizer.load_state_dict({"state": saved["state"], "param_groups": groups})
            if unchanged and self._scheduler:
                self._scheduler.load_state_dict(self._scheduler.state_dict() | saved["scheduler"])
        if not unchanged:
            outcome = "it keeps its state, under the new settings" if same_kind else "it starts afresh"
            log.warning(
                f"the optimiser has changed; {outcome}", extra={"was": saved["kind"][0], "is": str(self)}
            )
            self._fast_forward_scheduler()

    def _schedule(self) -> dict[str, Any]:
        """All the state but that of each parameter."""
        scheduler = self._scheduler.state_dict() if self._scheduler else {}
        return {"groups": self._optimizer.state_dict()["param_groups"], "scheduler": scheduler}

    def _step_scheduler(self) -> None:
        if self._scheduler:
            with blaming(f"the scheduler {type(self._scheduler).__name__}"):
                self._scheduler.step()

    def _fast_forward_scheduler(self) -> None:
        # Torch warns of a scheduler that is stepped before its optimiser.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for _ in range(self._steps if self._scheduler else 0):
                self._step_scheduler()

    @contextmanager
    def _scaled(self, round: int) -> Iterator[None]:
        """Applies `rule.schedule` for one step only, since a scheduler may work from the last rate."""
        rule = self._plan.rule
        factor = rule.step_size_at(round, self._plan.rounds) / rule.step_size
        groups = self._optimizer.param_groups if factor != 1 else []
        rates = [(group, group["lr"]) for group in groups if group.get("lr") is not None]
        for group, rate in rates:
            group["lr"] = rate * factor
        yield
        for group, rate in rates:
            group["lr"] = rate


def _planned_optimizer(plan: Plan, parameters: Sequence[Tensor]) -> Optimizer:
    training, rule = plan.training, plan.rule
    if training.optimizer is None:
        momentum = rule.momentum if isinstance(rule, MomentumSettings) else MOMENTUM
        return torch.optim.SGD(parameters, rule.step_size, momentum, dampening=momentum)
    options: dict[str, Any] = {"lr": training.learning_rate or DEFAULT_LEARNING_RATES[training.optimizer]}
    if training.weight_decay is not None:
        options["weight_decay"] = training.weight_decay
    if training.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=training.momentum or 0.0, **options)
    if training.momentum is not None:
        options["betas"] = (training.momentum, 0.999)
    # Several times faster on a CPU, but it reads every tensor as if it were contiguous.
    options["fused"] = all(parameter.is_contiguous() for parameter in parameters)
    return (torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam)(parameters, **options)


def _task_optimizer(make: MakeOptimizer, parameters: Sequence[Tensor]) -> Optimizer:
    with blaming("the task's optimizer"):
        optimizer: object = make(list(parameters)) if callable(make) else None
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            "the task's optimizer should be a function that makes one; write "
            "optimizer=lambda parameters: torch.optim.AdamW(parameters, lr=1e-3)"
        )
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if {parameter for parameter in held if parameter.requires_grad} - set(parameters):
        raise InputError(
            "the task's optimizer holds a parameter that is not the model's, and would be neither shared "
            "nor saved; make it part of the model"
        )
    return optimizer


def _task_scheduler(make: MakeScheduler, optimizer: Optimizer) -> Any:
    with blaming("the task's scheduler"):
        scheduler = make(optimizer) if callable(make) else None
    if not all(hasattr(scheduler, method) for method in ("step", "state_dict", "load_state_dict")):
        raise InputError(
            "the task's scheduler should be a function that makes one; write "
            "scheduler=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1000)"
        )
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise InputError(
            "the task's scheduler is stepped after every batch with no metric, which ReduceLROnPlateau "
            "needs; use one that counts steps"
        )
    return scheduler


def _substitute(optimizer: Optimizer, copies: Mapping[Tensor, Tensor]) -> None:
    """Done after the optimiser is made, since a task may have taken its groups from the model itself."""
    for group in optimizer.param_groups:
        group["params"][:] = [copies.get(parameter, parameter) for parameter in group["params"]]
    for parameter in copies.keys() & optimizer.state.keys():
        state = optimizer.state.pop(parameter).items()
        optimizer.state[copies[parameter]] = {k: v.float() if torch.is_tensor(v) else v for k, v in state}


def _digest(value: object) -> int:
    return zlib.crc32(b"".join(raw_bytes(tensor) for tensor in pack(value, "").values()))
