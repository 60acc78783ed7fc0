"""Attacks that tell each victim something different."""

import torch
from torch import Tensor

from gtpd_lab.attacks.attack import Attack
from gtpd_lab.attacks.view import View


class Hug(Attack):
    """Stays just beside each victim, on its uphill side, and so passes any pairwise score."""

    default_strength = 1.3

    def forge(self, view: View) -> Tensor:
        return view.honest + self.strength * view.radius * self.push(view)

    def push(self, view: View) -> Tensor:
        """Unit vectors (C, d)."""
        return view.harmful(view.gradient)


class Fixed(Hug):
    """Always pushes the same way, so that small pushes add up."""

    default_strength = 2.5
    needs_lure = True

    def push(self, view: View) -> Tensor:
        return view.harmful(view.wrong_way)


class Sparse(Fixed):
    """Spends its whole push on a tenth of the coordinates, which beats a defence that averages over them."""

    _push: Tensor | None = None

    def push(self, view: View) -> Tensor:
        if self._push is None:
            way = view.wrong_way
            largest = way.abs().topk(max(1, len(way) // 10)).indices
            self._push = view.harmful(torch.zeros_like(way).index_copy(0, largest, way[largest]))
        return self._push


class OneChannel(Fixed):
    """Looks perfect on the model, to earn weight for its lie on the tracker."""

    def push(self, view: View) -> Tensor:
        lies = torch.tensor([channel != "decision" for channel in view.channels], device=view.mean.device)
        return super().push(view) * lies.unsqueeze(-1)


class Dissensus(Attack):
    """Cancels the pull of each victim's honest neighbours (He, Karimireddy and Jaggi, 2022)."""

    def forge(self, view: View) -> Tensor:
        adjacency = view.known.adjacency
        laplacian = adjacency.sum(dim=1).diag() - adjacency
        shares = self.strength * laplacian / view.known.attackers.clamp(min=1).unsqueeze(-1)
        return view.honest + torch.einsum("vh,hcd->vcd", shares, view.offsets)


class Centre(Attack):
    """Hides in the middle of each victim's own neighbourhood, a little uphill."""

    default_strength = 1.7

    def forge(self, view: View) -> Tensor:
        members = view.known.adjacency + torch.eye(len(view.honest), device=view.mean.device)
        weights = members / members.sum(dim=1, keepdim=True)
        along = weights @ view.gram
        squares = view.gram.diagonal(dim1=-2, dim2=-1).unsqueeze(1) - 2 * along
        squares += (weights * along).sum(dim=-1, keepdim=True)
        distances = torch.where(members > 0, squares.clamp(min=0).sqrt(), torch.nan)
        radii = distances.nanquantile(0.5, dim=-1).T.unsqueeze(-1)
        centres = view.mean + torch.einsum("vh,hcd->vcd", weights, view.offsets)
        return centres.addcmul(radii, self.push(view), value=self.strength)

    def push(self, view: View) -> Tensor:
        return view.harmful(view.gradient)
