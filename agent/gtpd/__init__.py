"""Train one PyTorch model with no server, among parties who may lie, crash or stall."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gtpd.rules.rule import Rule
    from gtpd.training.task import AgentInfo, Task

__all__ = ["AgentInfo", "Rule", "Task"]

# Resolved on first use: the command line and the orchestrator must not import torch.
_HOMES = {"AgentInfo": "gtpd.training.task", "Rule": "gtpd.rules.rule", "Task": "gtpd.training.task"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gtpd' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
