"""Turns an attack on frames into the update that a liar signs under `gt-pd-c`, and the ballot it casts."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from gtpd.codecs.updates import UpdateCodec
from gtpd.consensus_replica import CHANNELS
from gtpd.errors import InputError
from gtpd.rules.exact import FULL_WEIGHT, Vector, Weights
from gtpd.rules.rule import Step
from gtpd_lab.attacks.attack import Adversary
from gtpd_lab.attacks.view import View


def frames_of(updates: Iterable[bytes], codec: UpdateCodec, decision: Vector, step: Step) -> Tensor:
    """The honest updates as frames (H, C, d): where each would take the model, and its tracker."""
    listed = list(updates)
    frames = np.zeros((len(listed), len(CHANNELS), codec.size), np.float32)
    for update, (moved, tracker) in zip(listed, frames, strict=True):
        codec.add(update, 1.0, tracker)
        np.subtract(decision, tracker, out=moved)
        tracker /= step.size
    return torch.from_numpy(frames)


class UpdateForger:
    """For one version of one liar's updates. It keeps a residual, so that a steady push arrives in full."""

    def __init__(self, codec: UpdateCodec) -> None:
        self._codec = codec
        self._residual = np.zeros(codec.size, np.float32)

    @np.errstate(all="ignore")
    def update(self, frame: Tensor, view: View, victim: int, decision: Vector) -> bytes:
        """From the forged frame (C, d). The tracker is the update.
        An attack that leaves the tracker alone lies by where it would take the model."""
        moved, tracker = frame.cpu()
        honest = (view.mean[1].cpu(), view.honest[victim, 1].cpu())
        if any(torch.equal(tracker, each) for each in honest):
            self._residual += decision - moved.numpy()
        else:
            self._residual += view.step.size * tracker.numpy()
        update = self._codec.encode(self._residual)
        if self._codec.fault(update):
            self._residual[:] = 0
        return update


def ballot_of(adversary: Adversary, liars: Tensor, victim: int) -> Weights:
    votes = adversary.vote(liars.clone(), victim)
    if not isinstance(votes, Tensor) or votes.shape != liars.shape:
        raise InputError(
            f"byzantine.attack: {type(adversary).__name__}.vote must return a tensor of shape "
            f"{tuple(liars.shape)}"
        )
    return (FULL_WEIGHT * votes.float().nan_to_num().clamp(0, 1)).to(torch.uint8).numpy()
