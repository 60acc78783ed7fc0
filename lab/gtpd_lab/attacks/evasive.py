"""The best attacks that we know against `gt-pd-a`. Each gives up what one of its defences would see."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from gtpd_lab.attacks.tailored import Centre
from gtpd_lab.attacks.view import View, unit


class Sidestep(Centre):
    """As `centre`, less the part of the push that lies along the model, where distances count for more."""

    def push(self, view: View) -> Tensor:
        direction = self.direction(view)
        if "decision" in view.channels:
            axis = unit(view.mean[view.channels.index("decision")])
            direction = direction - direction.dot(axis) * axis
        return view.harmful(direction)

    def direction(self, view: View) -> Tensor:
        return view.gradient


class Scatter(Sidestep):
    """Also adds to each attacker's push a decoy, so that they do not seem to be in league. The decoys
    around each victim sum to zero."""

    default_strength = 2.0
    tells_apart = True
    # At 1 the pushes are at right angles. A little less keeps more of their force, and is still hard to see.
    DECOY = 0.8

    _parts: tuple[Tensor, Tensor] | None = None

    def push(self, view: View) -> Tensor:
        self._parts = self._parts or self._shares_and_decoys(view)
        shares, decoys = self._parts
        return decoys.addcmul(shares, super().push(view))

    def _shares_and_decoys(self, view: View) -> tuple[Tensor, Tensor]:
        """The harmful part (H, 1, 1) of each unit push, and the rest (B, H, 1, d)."""
        counts = view.known.attackers.clamp(min=1).unsqueeze(-1)
        ranks = torch.arange(int(counts.max()), device=counts.device)
        # The corners of a regular simplex, one for each of a victim's attackers.
        corners = self.DECOY * (one_hot(ranks).unsqueeze(1) - (ranks < counts) / counts)
        lengths = (1 / counts + self.DECOY**2 * (1 - 1 / counts)).sqrt()
        size = len(view.gradient)
        basis = torch.randn(len(ranks), size, generator=torch.Generator().manual_seed(view.seed))
        decoys = corners / lengths @ basis.to(counts.device) / math.sqrt(size)
        return (counts.rsqrt() / lengths).unsqueeze(-1), decoys.unsqueeze(-2)


class ScatterFixed(Scatter):
    """The same, always towards a model that gets every label wrong."""

    default_strength = 2.5
    needs_lure = True

    def direction(self, view: View) -> Tensor:
        return view.wrong_way
