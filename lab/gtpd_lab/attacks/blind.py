"""Attacks that tell every victim the same."""

import torch
from torch import Tensor

from gtpd_lab.attacks.attack import Attack
from gtpd_lab.attacks.view import View, unit


class SignFlip(Attack):
    """The opposite of the honest mean."""

    claims_forged_model = True

    def forge(self, view: View) -> Tensor:
        return -self.strength * view.mean


class LittleIsEnough(Attack):
    """A shift that hides inside each coordinate's honest spread (Baruch, Baruch and Goldberg, 2019)."""

    default_strength = 1.5

    def forge(self, view: View) -> Tensor:
        return view.mean - self.strength * view.deviation


class InnerProductManipulation(Attack):
    """What an agent would send if its gradient opposed the honest one (Xie, Koyejo and Gupta, 2019)."""

    default_strength = 2.0

    def forge(self, view: View) -> Tensor:
        opposed = -self.strength * view.gradient
        frames = []
        for channel, mean in zip(view.channels, view.mean, strict=True):
            if channel == "decision":
                frames.append(mean - view.step.size * opposed)
            elif channel == "tracker":
                frames.append(opposed)
            else:
                frames.append(mean - view.gradient + opposed)
        return torch.stack(frames)


class Mimic(Attack):
    """Copies the honest agent that lies farthest along the direction in which they differ most, so that
    its data counts several times (Karimireddy, He and Jaggi, 2022)."""

    has_strength = False
    WARMUP_ROUNDS = 20

    def __init__(self, strength: float | None = None) -> None:
        super().__init__(strength)
        self._rounds = 0
        self._gram = torch.zeros(0, 0)
        self._copied = 0

    def forge(self, view: View) -> Tensor:
        # On a real network, the number of victims heard may change.
        if len(self._gram) != len(view.honest):
            self._rounds, self._gram = 0, torch.zeros_like(view.gram[0], dtype=torch.float64)
        if self._rounds < self.WARMUP_ROUNDS:
            self._rounds += 1
            self._gram += view.gram.sum(dim=0)
            self._copied = int(torch.linalg.eigh(self._gram).eigenvectors[:, -1].abs().argmax())
        return view.honest[self._copied]


class MinMax(Attack):
    """Moves against σ until its farthest honest vector is as far as the farthest two are from each other
    (Shejwalkar and Houmansadr, 2021). The paper searches for that point; here a quadratic gives it."""

    def forge(self, view: View) -> Tensor:
        direction = unit(-view.deviation)
        squares = view.gram.diagonal(dim1=-2, dim2=-1)
        apart = squares.unsqueeze(-1) + squares.unsqueeze(-2) - 2 * view.gram
        along = (view.offsets * direction).sum(dim=-1).T
        return view.mean + self.strength * self.reach(squares, apart, along).unsqueeze(-1) * direction

    def reach(self, squares: Tensor, apart: Tensor, along: Tensor) -> Tensor:
        """How far (C,) to go, from the offsets' squared norms (C, H), their squared distances (C, H, H) and
        their components along the direction (C, H)."""
        room = apart.amax(dim=(1, 2)).unsqueeze(-1) - squares
        return (along + (along.square() + room).clamp(min=0).sqrt()).amin(dim=-1)


class MinSum(MinMax):
    """The same, until its squared distances sum to as much as any honest vector's do."""

    def reach(self, squares: Tensor, apart: Tensor, along: Tensor) -> Tensor:
        return (apart.mean(dim=-1).amax(dim=-1) - squares.mean(dim=-1)).clamp(min=0).sqrt()
