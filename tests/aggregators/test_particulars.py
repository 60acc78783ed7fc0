"""What only some aggregators promise."""

from itertools import product

import numpy as np
import pytest

from gtpd.aggregators import (
    bucketing,
    centered_clipping,
    coordinates,
    geometric_median,
    mda,
    median,
    smea,
    trimmed_mean,
)
from gtpd.aggregators.coordinates import reduce_ranks
from tests.aggregators import references


@pytest.mark.parametrize("n", range(2, 13))
def test_the_network_ranks_every_input_of_zeros_and_ones(n, monkeypatch):
    """By the zero-one principle, it then ranks every input."""
    monkeypatch.setattr(coordinates, "CALL_COST", 0)
    columns = np.array(list(product([0.0, 1.0], repeat=n))).T
    rows = np.tile(columns, 1024 // 2**n + 1)[None]
    for first, stop in [(0, n), *((rank, rank + 1) for rank in range(n)), (n // 3, n - n // 3)]:
        # The inner ranks may come in any order.
        weights = np.ones(stop - first)
        weights[[0, -1]] = 32, 64
        expected = weights @ np.sort(rows, axis=1)[:, first:stop]
        np.testing.assert_array_equal(reduce_ranks(rows, first, stop, weights.__matmul__), expected)


@pytest.mark.parametrize("n", [1, 20, 33, 100, 129])
def test_many_rows_are_ranked_too(n):
    x = np.random.default_rng(n).normal(size=(n, 5000))
    np.testing.assert_allclose(trimmed_mean(x, n // 5), references.trimmed_mean(x, n // 5), atol=1e-14)
    np.testing.assert_array_equal(median(x), np.median(x, axis=0))


@pytest.mark.parametrize("value", [0.1, 1.7e308, -1.7e308, 5e-324])
def test_the_trimmed_mean_never_leaves_the_range_of_its_terms(value):
    assert trimmed_mean(np.full((5, 1), value), 1) == value


@pytest.mark.parametrize("seed", range(12))
def test_ruling_subsets_out_never_loses_the_best(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(12, [1, 2, 30, 500][seed % 4]))
    if seed >= 4:
        x[:3] = x.mean(axis=0) - 0.5 * x.std(axis=0)
    if seed >= 8:
        x = x.round()
    np.testing.assert_allclose(smea(x, 4), references.smea(x, 4), atol=1e-12)


def test_smea_tells_a_tie_from_a_narrow_win():
    assert smea(np.array([[0.1], [0.2], [0.3]]), 1) == pytest.approx(0.15)
    assert smea(np.array([[0.3], [0.2], [0.1]]), 1) == pytest.approx(0.25)
    assert smea(np.array([[0.1], [0.2], [0.3 - 1e-10]]), 1) == pytest.approx(0.25)


@pytest.mark.parametrize(("n", "f"), [(3, 1), (7, 3), (10, 4), (15, 7)])
def test_one_changed_sample_flips_smea_between_two_groups(n, f):
    """The poisoning construction of the stability study, with ten samples a worker."""
    poison = 1 - 1 / (10 * (n - 2 * f))
    x = np.array([0.0] * (n - 2 * f) + [-1.0] * f + [poison] * f)[:, None]
    assert smea(x, f) == pytest.approx(f * poison / (n - f), abs=1e-14)
    x[0] = -0.1
    assert smea(x, f) == pytest.approx(-(f + 0.1) / (n - f), abs=1e-14)


@pytest.mark.parametrize("search", [smea, mda])
def test_a_search_past_the_limit_is_refused(search):
    with pytest.raises(ValueError, match="at most 50,000 subsets of 100 vectors, which allows f = 2, not 20"):
        search(np.zeros((100, 2)), 20)


def test_the_geometric_median_can_be_one_of_the_vectors():
    x = np.array([[0.0, 0.0], [1.0, 0.1], [-1.0, 0.1]])
    np.testing.assert_allclose(geometric_median(x), [0, 0], atol=1e-6)


def test_centered_clipping_takes_its_published_parameters():
    x, options = (
        np.random.default_rng(0).normal(size=(7, 3)),
        {"centre": np.ones(3), "radius": 0.5, "steps": 2},
    )
    np.testing.assert_allclose(centered_clipping(x, **options), references.centered_clipping(x, 0, **options))
    for bad in ({"centre": np.ones(4)}, {"centre": np.full(3, np.nan)}, {"radius": 0}, {"steps": 0}):
        with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
            centered_clipping(x, **bad)


def test_buckets_are_random_groups_that_use_each_vector_once():
    buckets = bucketing(np.eye(7), size=3, seed=0)
    assert ((buckets > 0).sum(axis=0) == 1).all()
    np.testing.assert_allclose(buckets.max(axis=1), [1 / 3, 1 / 3, 1])
    np.testing.assert_array_equal(buckets, bucketing(np.eye(7), size=3, seed=0))
    assert (buckets != bucketing(np.eye(7), size=3, seed=1)).any()
