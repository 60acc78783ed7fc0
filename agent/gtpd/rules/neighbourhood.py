"""The agent and its neighbours as a robust yardstick for each of them, worked out from Gram matrices alone.

These are small, so they are numpy arrays, whose calls cost a fraction of torch's. Inside, slot 0 of the last
axis is the agent itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gtpd.aggregators.arrays import Small
from gtpd.rules.numerics import clip_factor, ratio

# How alike each two members stray, from 0 to 1, given their cosines and their distances up to the scale.
Likeness = Callable[[Small, Small], Small]


class Spread(NamedTuple):
    distances: Small  # (A, C, K) from a robust centre
    scale: Small  # (A, C, 1) the largest of those distances that the liars cannot have chosen
    crowds: Small  # (A, C, K) how many members stray the same way as each, itself included


class Neighbourhood:
    def __init__(
        self, present: NDArray[np.bool_], planned: NDArray[np.bool_], *, liars_of_all: int | None = None
    ) -> None:
        """With `liars_of_all`, slot 0 is a member like any other: it may be one, and is reported too."""
        agents, slots = present.shape
        self._members = np.ones((agents, 1, slots + 1), bool)
        self._members[:, 0, 1:] = present
        self._pairs = self._members[..., None] & self._members[..., None, :]
        # From the plan, never from who is heard: otherwise silence would hand the majority to the liars.
        liars, self._judged = np.maximum(planned.sum(axis=-1) - 1, 0) // 2, slice(1, None)
        if liars_of_all is not None:
            liars, self._judged = np.full(agents, liars_of_all), slice(None)
        self.liars = liars.reshape(-1, 1, 1)
        self._place_of_scale = (np.arange(agents), slice(None), slots - liars, None)

    def spread(self, among: Small, trust: Small, likeness: Likeness | None = None) -> Spread:
        """From the Gram matrix (A, C, K, K) of the neighbours' offsets. With a `likeness`, those who stray
        together share one vote for the centre; without it, every crowd is 1."""
        gram = np.zeros(among.shape[:2] + self._pairs.shape[2:])
        np.copyto(gram[..., 1:, 1:], among, where=self._pairs[..., 1:, 1:])
        weights = self._members.astype(float)
        weights[:, 0, 1:] *= trust
        squares = gram.diagonal(axis1=-2, axis2=-1)
        distances, crowds = np.sqrt(squares), np.ones(squares.shape)
        # The first clip is around the agent itself, which is the only member known to be honest.
        for share in (1.0, 0.5, 0.5):
            votes = weights * clip_factor(share * self._scale(distances), distances) / crowds
            votes = ratio(votes, votes.sum(axis=-1, keepdims=True))
            # About the votes' mean, the product of two offsets is less by the sum of their halves.
            along = np.vecdot(gram, votes[..., None, :])
            halves = along - np.vecdot(votes, along)[..., None] / 2
            distances = np.sqrt(np.maximum(squares - halves - halves, 0) * self._members)
            if likeness:
                crowds = self._crowds(gram - halves[..., None] - halves[..., None, :], distances, likeness)
        return Spread(distances[..., self._judged], self._scale(distances), crowds[..., self._judged])

    def _scale(self, lengths: Small) -> Small:
        """Absent slots hold 0."""
        scale: Small = np.sort(lengths)[self._place_of_scale].reshape(*lengths.shape[:2], 1)
        return scale

    def _crowds(self, centred: Small, distances: Small, likeness: Likeness) -> Small:
        """No more than f can be in league, so no crowd counts as larger."""
        lengths = distances[..., None] * distances[..., None, :]
        cosines = np.where(lengths > 0, np.minimum(np.maximum(centred / lengths, 0), 1), 0)
        alike = likeness(cosines, np.minimum(distances, self._scale(distances)))
        crowds: Small = np.maximum(np.minimum(alike.sum(axis=-1), self.liars), 1)
        return crowds
