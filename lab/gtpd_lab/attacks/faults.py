"""What a broken agent might send. No defence should notice more than a lost neighbour."""

import numpy as np
import torch
from torch import Tensor

from gtpd_lab.attacks.attack import Attack
from gtpd_lab.attacks.view import View


class Echo(Attack):
    """Each victim's own frame, which makes the honest neighbours look far away."""

    has_strength = False

    def forge(self, view: View) -> Tensor:
        return view.honest


class Gaussian(Attack):
    """Noise around zero, with the strength as its standard deviation (Blanchard et al., 2017)."""

    default_strength = 200.0

    def forge(self, view: View) -> Tensor:
        random = np.random.default_rng([view.seed, view.step.round])
        noise = random.standard_normal(view.mean.shape, dtype=np.float32)
        return self.strength * torch.as_tensor(noise, device=view.mean.device)


class Overflow(Attack):
    """Finite in float32, but its square is not."""

    has_strength = False

    def forge(self, view: View) -> Tensor:
        return torch.full_like(view.mean, 3e38)


class NonFinite(Attack):
    has_strength = False

    def forge(self, view: View) -> Tensor:
        return torch.full_like(view.mean, torch.nan)


class Silent(Attack):
    has_strength = False
    speaks = False

    def forge(self, view: View) -> Tensor:
        return view.mean
