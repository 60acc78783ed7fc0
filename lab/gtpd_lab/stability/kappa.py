"""A lower bound on an aggregator's κ: the worst ratio that an adversarial search finds."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from gtpd.aggregators.batched import results
from gtpd.aggregators.catalogue import Pipeline
from gtpd_lab.stability.descent import Reals

# Distances are in deviations of the honest rows along their widest direction.
FARTHEST = 1e6
# An aggregator that follows attackers this far has no κ worth the name.
UNBOUNDED = FARTHEST
DISTANCES = (*np.geomspace(0.5, 16, 16), FARTHEST)
RANDOM_LAYOUTS = 4
CLIMBERS, CHILDREN = 4, 8


def ratios(pipeline: Pipeline, rows: Reals, honest: Reals) -> Reals:
    """For each batch (B, n, d): the squared distance from the mean of `honest` (B, n − f, d), which are among
    its rows, over their covariance's top eigenvalue."""
    result = results(pipeline, rows, rows.shape[1] - honest.shape[1])
    found: Reals = ((result - honest.mean(axis=1)) ** 2).sum(axis=1) / _deviation(honest) ** 2
    return found


def search_kappa(pipeline: Pipeline, n: int, f: int, generations: int, seed: int) -> float:
    """In n − f dimensions. The best of many layouts, then hill climbing on every coordinate."""
    random = np.random.default_rng([seed, n, f])

    def judge(candidates: Reals) -> Reals:
        # The attackers come last, or are spread out: some aggregators group their rows by position.
        spread = np.insert(np.arange(n - f), np.linspace(0, n - f, f).astype(int), np.arange(n - f, n))
        orders = np.arange(n), spread
        return np.maximum(
            *(ratios(pipeline, candidates[:, order], candidates[:, : n - f]) for order in orders)
        )

    candidates = _standardised(np.array(list(_layouts(n - f, f, random))), n - f)
    scores = judge(candidates)
    for size in np.geomspace(0.3, 0.003, generations):
        best = scores.argsort()[-CLIMBERS:]
        children = candidates[best].repeat(CHILDREN, axis=0)
        # The attackers mostly gain by moving as one, and the honest rows one by one.
        children[:, n - f :] += size * random.normal(size=(len(children), 1, 1)) * children[:, n - f :]
        shaken = random.random((len(children), n, 1)) < 1 / n
        children = _standardised(children + size * shaken * random.normal(size=children.shape), n - f)
        candidates = np.concatenate([candidates[best], children])
        scores = np.concatenate([scores[best], judge(children)])
    return float(scores.max())


def _deviation(honest: Reals) -> Reals:
    centred = honest - honest.mean(axis=1, keepdims=True)
    deviation: Reals = np.linalg.matrix_norm(centred, ord=2) / np.sqrt(honest.shape[1])
    return deviation


def _standardised(candidates: Reals, honest: int) -> Reals:
    """The ratio has no scale, and with the honest rows' spread held at 1 it cannot be rounding over zero."""
    centred = candidates - candidates[:, :honest].mean(axis=1, keepdims=True)
    scaled: Reals = centred / _deviation(centred[:, :honest])[:, None, None]
    return scaled.clip(-FARTHEST, FARTHEST)


def _layouts(honest: int, f: int, random: np.random.Generator) -> Iterator[Reals]:
    """The honest rows, then f copies of one point."""
    axes, ones = np.eye(honest), np.ones(honest)
    # Shapes that are equally wide in every direction, where coordinate-wise rules err in each at once.
    shapes = [(axes, ones), (axes, -ones)]
    for _ in range(RANDOM_LAYOUTS):
        shapes.append((np.linalg.qr(random.normal(size=axes.shape)).Q, ones))
    for count in range(1, honest):
        members = (np.arange(honest) < count).astype(float)
        # Two clusters on a line, and a simplex approached from one of its faces.
        shapes += [(np.outer(members, axes[0]), axes[0]), (axes, members - members.mean())]
    for (shape, direction), distance in product(shapes, (None, *DISTANCES)):
        [rows] = _standardised(shape[None], honest)
        # Joining an honest cluster gives the ratio that no aggregator avoids.
        point = rows[0] if distance is None else distance * direction / np.linalg.norm(direction)
        yield np.concatenate([rows, np.tile(point, (f, 1))])
