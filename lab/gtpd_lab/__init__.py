"""Attacks, experiments and reports. An honest participant needs none of it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gtpd_lab.attacks.attack import Attack, Insider, View

__all__ = ["Attack", "Insider", "View"]


def __getattr__(name: str) -> object:
    # On first use, because the command line must not import torch.
    if name not in __all__:
        raise AttributeError(f"module 'gtpd_lab' has no attribute {name!r}")
    return resolve_name(f"gtpd_lab.attacks.attack:{name}")
