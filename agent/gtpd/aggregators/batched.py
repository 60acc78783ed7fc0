"""Many aggregations in one call, by name, for callers that have checked n, f and the rows themselves."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gtpd.aggregators.arrays import Aggregate, Array, Small, to_numpy
from gtpd.aggregators.catalogue import AGGREGATORS, PRE_AGGREGATORS, Pipeline

SAMPLED_COORDINATES = 64


@cache
def kernel(name: str) -> Callable[..., Any]:
    path = PRE_AGGREGATORS[name] if name in PRE_AGGREGATORS else AGGREGATORS[name].kernel
    # Byzantine rows may overflow. The kernels handle that, so numpy need not warn.
    function: Callable[..., Any] = resolve_name(f"gtpd.aggregators.{path}")
    return np.errstate(all="ignore")(function)


def _central_shares(rows: Array, f: int) -> Small:
    """How often each row is among neither the f lowest nor the f highest, in a sample of coordinates."""
    step = rows.shape[2] // SAMPLED_COORDINATES | 1  # odd, as layers' widths seldom are
    sample = to_numpy(rows[..., ::step])
    ranked = np.sort(sample, axis=1)
    shares: Small = ((ranked[:, f, None] <= sample) & (sample <= ranked[:, -1 - f, None])).mean(axis=2)
    return shares


def _run(pipeline: Pipeline, rows: Array, f: int) -> tuple[Aggregate, Array, Small | None]:
    """The result, the rows that the aggregator saw, and how they were mixed."""
    mixing = None
    if pipeline.before:
        rows, mixing = kernel(pipeline.before)(rows, f)
    return kernel(pipeline.aggregator)(rows, f), rows, mixing


def results(pipeline: Pipeline, rows: Array, f: int) -> Array:
    """From finite rows (B, n, d), the results (B, d)."""
    return _run(pipeline, rows, f)[0].vector


def aggregate(pipeline: Pipeline, rows: Array, f: int) -> tuple[Array, Small]:
    """The results, and each row's influence (B, n) on them, from 0 to 1 for the row with the most."""
    result, rows, mixing = _run(pipeline, rows, f)
    weights = _central_shares(rows, f) if result.weights is None else result.weights
    if mixing is not None:
        weights = (weights[:, None] @ mixing)[:, 0]
    return result.vector, weights / weights.max(axis=1, keepdims=True).clip(min=1e-300)
