"""How an agent of `gt-pd-c` votes on the updates. A vote is sent, so it may differ between processors.

docs/consensus-rule.md has the equations and the reason for each constant.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gtpd.aggregators.arrays import Small
from gtpd.roster import tolerated
from gtpd.rules.adaptive import DROP_SCORE, DROP_SHARPNESS, LOCAL_STEPS_SETTLING_ROUNDS, SETTLING_ROUNDS
from gtpd.rules.exact import FULL_WEIGHT, Vector, Weights
from gtpd.rules.neighbourhood import Likeness, Neighbourhood, Spread
from gtpd.rules.numerics import clip_factor, ratio

Flags = NDArray[np.bool_]

# Local steps average out most of the noise, and such a run has few rounds.
PULL_RETENTION, LOCAL_STEPS_PULL_RETENTION = 0.98, 0.9
# In units of the scale.
FIRST_RADIUS, LEAST_LASTING_RADIUS = 2.0, 0.6
# In units of the distance within which a third of the members lie.
LASTING_RADIUS = 1.45
CROWD_SHARPNESS = 4
# How many rounds' movement a model may be from the median one, for a score of 1.
FREE_DRIFT = 8.0


class Votes(NamedTuple):
    weights: Weights  # (A, n) FULL_WEIGHT at most; 0 if absent, dropped, or all zeros
    scores: Small  # (n, 2) on the decision and on the tracker
    trust: Small  # (n,) the chance that the edge is kept
    kept: Flags  # (A, n)
    clip: Small  # (n,)


class Judge:
    def __init__(self, members: int, *, local_steps: bool) -> None:
        # The first clip holds against any minority. The second, like gt-pd-a's, is for a minority of each
        # agent's neighbours, and is wider where they are few.
        self._minority, self._liars = (members - 1) // 2, tolerated(members - 1)
        self._widening = max(1, 2 / max(self._liars, 1))
        self._settling = LOCAL_STEPS_SETTLING_ROUNDS if local_steps else SETTLING_ROUNDS
        self._retention = LOCAL_STEPS_PULL_RETENTION if local_steps else PULL_RETENTION
        self._trust = np.ones(members)
        self._pulls = np.zeros(0)
        self._heard = np.zeros(members)
        self._voted: tuple[Small, Small] | None = None
        # How far apart the last round's updates were.
        self.scale = 0.0

    @np.errstate(all="ignore")
    def vote(self, sketches: Vector, present: Flags, drift: Small, coins: Small, round: int) -> Votes:
        """`sketches` (n, k) are zeros for the absent. Each of A agents tosses its own `coins` (A, n)."""
        updates = sketches.astype(float)
        gram = updates @ updates.T
        speaking = gram.diagonal() > 0
        now = self._spread(gram, speaking, self._minority)
        self.scale = self._scale(now, np.sqrt(gram.diagonal()), speaking)
        scale = np.array([self.scale])
        margin = self._widening * (1 + self._settling / (max(self._liars, 1) * round))
        scores = np.stack([drift / FREE_DRIFT, ratio(now.distances, margin * scale)], axis=1)
        scores[~present] = 0
        trust: Small = 1 / (1 + np.exp(DROP_SHARPNESS * (scores.max(axis=1) - DROP_SCORE)))
        self._trust = np.where(present, trust, self._trust)
        kept = present & (coins < self._trust)

        first_clip = clip_factor(FIRST_RADIUS * scale, now.distances)
        if not self._pulls.size:
            self._pulls = np.zeros_like(updates)
        departures = first_clip[:, None] * updates - self._pulls
        pulls = self._pulls + self._gain(self._heard + 1)[:, None] * departures
        clip = first_clip * self._second_clip(pulls, speaking)
        self._voted = departures * speaking[:, None], first_clip
        weights = (FULL_WEIGHT * clip * (kept & speaking)).astype(np.uint8)
        return Votes(weights, scores, self._trust, kept, clip)

    def settle(self, weights: Small) -> None:
        """Enters the updates last voted on in the lasting pulls, as far as these agreed weights apply them.
        Otherwise a liar could wipe its record with an update that it knew would get little weight."""
        if self._voted:
            departures, first_clip = self._voted
            applied = np.minimum(ratio(weights, np.maximum(np.floor(FULL_WEIGHT * first_clip), 1)), 1)
            self._heard += applied
            self._pulls += (applied * self._gain(self._heard))[:, None] * departures
            self._voted = None

    def _gain(self, heard: Small) -> Small:
        return np.maximum(1 - self._retention, 1 / np.maximum(heard, 1))

    def _scale(self, now: Spread, lengths: Small, speaking: Flags) -> float:
        """No minority can widen `now.scale`, but by absence or by copying one update it can bring it to 0.
        So a wider one serves too, up to the length of an honest update."""
        liars = max(0, self._liars - int(np.count_nonzero(~speaking)))
        wider = min(np.sort(now.distances)[-1 - liars], np.sort(lengths)[-1 - self._minority])
        return float(max(now.scale.item(), wider))

    def _second_clip(self, pulls: Small, speaking: Flags) -> Small:
        """Honest noise averages out of the lasting pull, and a steady push does not."""
        lasting = self._spread(pulls @ pulls.T, speaking, self._liars, _likeness)
        # Liars who are far out would make the scale that of the honest agent who resists them most, and
        # liars at the centre would make the nearest third their own.
        third = np.sort(np.where(speaking, lasting.distances, np.inf))[speaking.sum() // 3]
        radius = np.maximum(LASTING_RADIUS * third, LEAST_LASTING_RADIUS * self._widening * lasting.scale)
        factors: Small = clip_factor(radius, lasting.distances) / lasting.crowds
        return factors

    def _spread(self, gram: Small, speaking: Flags, liars: int, likeness: Likeness | None = None) -> Spread:
        """Around the member that is nearest to a majority, since an agent judges its own update too."""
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
        spread = Neighbourhood(present, np.ones_like(present), liars_of_all=liars).spread(
            offsets[others][:, others][None, None], self._trust[None, others], likeness
        )
        return Spread(spread.distances[0, 0, order], spread.scale[0, 0], spread.crowds[0, 0, order])


def _likeness(cosines: Small, lengths: Small) -> Small:
    """Only near copies are a crowd. Honest agents who resist an attack lean the same way too, and by
    direction alone, liars at the centre could join whomever they wished to silence."""
    one, other = lengths[..., None], lengths[..., None, :]
    alike: Small = (cosines * ratio(2 * one * other, one * one + other * other)) ** CROWD_SHARPNESS
    return alike
