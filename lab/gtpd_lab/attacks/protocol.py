"""Attacks on the agreement of `gt-pd-c`, which try to leave honest agents with different models."""

from torch import Tensor

from gtpd_lab.attacks.blind import LittleIsEnough
from gtpd_lab.attacks.tailored import Hug


class Equivocate(Hug):
    """Signs a different update for each victim."""

    equivocates = True


class Withhold(LittleIsEnough):
    """Leaves out every third victim, so that its update is elected and some do not have it."""

    def reaches(self, victim: int) -> bool:
        return victim % 3 != 2


class SplitVote(LittleIsEnough):
    """Votes for the liars to one half of its victims, and against them to the other."""

    def vote(self, liars: Tensor, victim: int) -> Tensor:
        return (~liars if victim % 2 else liars).float()
