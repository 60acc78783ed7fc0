from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gtpd_lab.stability.descent import descend, draw_samples, neighbouring_path, original_path, stabilities
from gtpd_lab.stability.problem import Method, Problem, Scenario, Threat, construct
from gtpd_lab.stability.search import measure_gap, search_attack, tune_strength

SLACK = 1 + 1e-9
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)
values = st.sampled_from([-1.0, 0.0, 1.0]) | st.floats(-1, 1)


@st.composite
def problems(draw, methods):
    n = draw(st.integers(3, 8))
    sizes = n, draw(st.integers(0, (n - 1) // 2)), draw(st.integers(1, 3)), draw(st.integers(1, 4))
    step_size = draw(st.floats(0.01, 2))
    convexity = draw(st.sampled_from([0, 0.3, 0.999])) / step_size
    return Problem(*sizes, step_size, draw(st.floats(0.1, 10)), convexity, draw(st.sampled_from(methods)))


def stability(problem, scenario, seed=0):
    draws = draw_samples(problem, problem.samples, np.random.default_rng(seed))
    return fmean(stabilities(problem, scenario, draws))


@pytest.mark.parametrize("threat", Threat)
@pytest.mark.parametrize("methods", [[Method.GD], [Method.SGD, Method.PROJECTED_SGD]], ids=["gd", "sgd"])
@quick
@given(data=st.data())
def test_no_gd_run_and_no_sgd_mean_exceeds_its_bound(threat, methods, data):
    problem = data.draw(problems(methods))
    holdings = data.draw(st.tuples(*[values] * problem.honest))
    lies = (st.floats(-4, 4),) * 2 if threat is Threat.BYZANTINE else (values, st.none())
    scenario = Scenario(holdings, data.draw(values), *map(data.draw, lies))
    assert stability(problem, scenario, data.draw(st.integers(0, 99))) <= problem.upper_bound(threat) * SLACK


@pytest.mark.parametrize("threat", Threat)
@quick
@given(problem=problems(list(Method)), seed=st.integers(0, 99))
def test_the_bounds_hold_on_mixed_data_and_against_attackers_who_know_the_run(threat, problem, seed):
    random, z = np.random.default_rng(seed), problem.extent
    byzantine = threat is Threat.BYZANTINE
    data = random.uniform(-z, z, (problem.honest if byzantine else problem.workers, problem.samples))
    neighbour = data.copy()
    neighbour[0, 0] = -np.sign(data[0, 0]) * z

    def final(samples, side, draws):
        def forge(slopes):
            return slopes.mean() + side * slopes.std() * random.uniform(1, 3, problem.faulty)

        return descend(problem, samples, forge if byzantine else None, draws)[-1]

    runs = draw_samples(problem, problem.samples, random)
    measured = fmean(problem.loss_change(final(data, 1, each), final(neighbour, -1, each)) for each in runs)
    assert measured <= problem.upper_bound(threat) * SLACK


@pytest.mark.parametrize("method", [Method.GD, Method.SGD])
def test_with_no_faulty_worker_the_bound_is_attained(method):
    problem = Problem(5, 0, samples=4, steps=7, method=method)
    measured = stability(problem, search_attack(problem, Threat.BYZANTINE, 1, 0))
    assert measured == pytest.approx(problem.upper_bound(Threat.BYZANTINE))


def test_each_sgd_run_draws_uniformly_and_independently():
    for draws in draw_samples(Problem(3, 1, 3, 3000, method=Method.SGD), 4, np.random.default_rng(0)):
        successions = np.bincount(3 * draws[:-1, 0] + draws[1:, 0]) / len(draws)
        assert successions == pytest.approx([1 / 9] * 9, abs=0.025)


def test_the_original_run_is_the_same_under_any_draws():
    _, problem, scenario, _ = construct(Threat.POISONING, Problem(5, 2, steps=5, method=Method.SGD))
    [draws] = draw_samples(problem, 1, np.random.default_rng(0))
    unchanged = scenario._replace(replacement=scenario.holdings[0])
    assert neighbouring_path(problem, unchanged, draws) == original_path(problem, scenario)


@pytest.mark.parametrize("method", Method)
def test_strongly_convex_runs_stay_on_the_ball_where_the_loss_is_c_lipschitz(method):
    problem = Problem(7, 3, steps=30, lipschitz=2, convexity=3, method=method)
    path = original_path(problem, construct(Threat.BYZANTINE, problem).scenario)
    assert max(map(abs, path)) == problem.radius
    assert problem.extent + 3 * problem.radius == pytest.approx(2)
    losses = np.outer(np.linspace(-problem.extent, problem.extent, 9), path[:2]) + 1.5 * np.square(path[:2])
    assert problem.loss_change(*path[:2]) == pytest.approx(abs(losses[:, 0] - losses[:, 1]).max())


def test_below_a_third_the_search_finds_more_than_any_poisoning_can_do():
    problem = Problem(7, 2, steps=3)
    measured = stability(problem, search_attack(problem, Threat.BYZANTINE, 6, 0))
    assert problem.upper_bound(Threat.POISONING) < measured <= problem.upper_bound(Threat.BYZANTINE)


@pytest.mark.parametrize("threat", Threat)
def test_the_search_never_ends_below_a_construction(threat):
    _, problem, _, expected = construct(threat, Problem(7, 3, steps=3))
    measured = stability(problem, search_attack(problem, threat, 1, 0))
    assert expected <= measured * SLACK <= problem.upper_bound(threat) * SLACK**2


def test_the_gap_with_no_attacker_is_the_step_times_the_variance_of_the_sample_mean():
    gap = measure_gap(Problem(5, 0, steps=2), Threat.POISONING, 0, 100, 0)
    assert gap.mean == pytest.approx(0.1 * 2 / 50, rel=0.03)


def test_byzantine_workers_widen_the_gap_and_stability_bounds_it():
    problem = Problem(5, 2, steps=1)
    gap = measure_gap(problem, Threat.BYZANTINE, tune_strength(problem, Threat.BYZANTINE, 0), 10, 0)
    alone = measure_gap(replace(problem, workers=3, faulty=0), Threat.BYZANTINE, 0, 10, 0)
    assert 2 * alone.mean < gap.mean < problem.upper_bound(Threat.BYZANTINE)
