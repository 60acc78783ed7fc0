"""How an agent of `gt-pd-c` votes on the updates. A vote is sent, so it may differ between processors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gtpd.aggregators.arrays import Small
from gtpd.rules.exact import FULL_WEIGHT, Vector, Weights
from gtpd.rules.neighbourhood import Neighbourhood, Spread
from gtpd.rules.numerics import clip_factor, ratio

Flags = NDArray[np.bool_]

PULL_RETENTION = 0.9
FIRST_RADIUS, LASTING_RADIUS = 2.0, 1.0
DROP_SCORE, DROP_SHARPNESS = 4.0, 3.0
FREE_DRIFT = 8.0


class Votes(NamedTuple):
    weights: Weights  # (n,) FULL_WEIGHT at most; 0 if absent, dropped, or all zeros
    scores: Small  # (n, 2) on the decision and on the tracker
    trust: Small  # (n,) the chance that the edge is kept
    kept: Flags  # (n,)
    clip: Small  # (n, 2) the factor on each channel; the decision is never clipped


class Judge:
    def __init__(self, members: int) -> None:
        self._liars = (members - 1) // 2
        self._trust = np.ones(members)
        self._pulls = np.zeros(0)
        self._heard = np.zeros(members)

    @np.errstate(all="ignore")
    def vote(self, sketches: Vector, present: Flags, drift: Small, coins: Small, round: int) -> Votes:
        updates = np.where(present[:, None], sketches, 0).astype(float)
        speaking = np.count_nonzero(updates, axis=1) > 0
        widening = 2 / max(self._liars, 1)
        now = self._spread(updates @ updates.T, speaking)
        scores = np.stack([drift / FREE_DRIFT, ratio(now.distances, now.scale * max(widening, 1))], axis=1)
        scores[~present] = 0
        trust: Small = 1 / (1 + np.exp(DROP_SHARPNESS * (scores.max(axis=1) - DROP_SCORE)))
        self._trust = np.where(present, trust, self._trust)
        kept = present & (coins < self._trust)
        first = clip_factor(FIRST_RADIUS * now.scale, now.distances)
        if not self._pulls.size:
            self._pulls = np.zeros_like(updates)
        self._heard += speaking
        gain = speaking * np.maximum(1 - PULL_RETENTION, 1 / np.maximum(self._heard, 1))
        self._pulls += gain[:, None] * (first[:, None] * updates - self._pulls)
        lasting = self._spread(self._pulls @ self._pulls.T, speaking, merging=True)
        radius = lasting.scale * max(widening, LASTING_RADIUS)
        clip = first * clip_factor(radius, lasting.distances) / lasting.crowds
        weights = (FULL_WEIGHT * clip * (kept & speaking)).astype(np.uint8)
        return Votes(weights, scores, self._trust, kept, np.stack([np.ones_like(clip), clip], axis=1))

    def _spread(self, gram: Small, speaking: Flags, *, merging: bool = False) -> Spread:
        squares = gram.diagonal()
        apart = np.where(speaking, squares[:, None] + squares - 2 * gram, np.inf)
        reach = np.sort(apart)[:, speaking.sum() // 2]
        anchor = int(np.where(speaking, reach, np.inf).argmin())
        order = np.arange(len(gram))
        order[[0, anchor]] = anchor, 0
        others = order[1:]
        offsets = gram - gram[anchor] - gram[anchor, :, None] + squares[anchor]
        np.fill_diagonal(offsets, np.maximum(offsets.diagonal(), 0))
        present = speaking[None, others]
        spread = Neighbourhood(present, np.ones_like(present), judges_itself=True).spread(
            offsets[others][:, others][None, None], self._trust[None, others], merging=merging
        )
        return Spread(spread.distances[0, 0, order], spread.scale[0, 0], spread.crowds[0, 0, order])
