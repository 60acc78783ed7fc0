import networkx as nx
import numpy as np
import pytest
import torch

from tests.rules.lockstep import Lockstep, Quadratics, irregular_graph, rule_named
from tests.rules.reference_adaptive import AdaptiveAgent


@pytest.mark.parametrize(("seed", "ring"), [(0, False), (1, False), (2, False), (0, True)])
@pytest.mark.parametrize("loss", [0.0, 0.3])
@pytest.mark.parametrize("local_steps", [0, 8])
def test_the_fast_path_equals_the_equations(seed, ring, loss, local_steps):
    problem = Quadratics(7, noise=0.3, seed=seed)
    graph = nx.cycle_graph(9) if ring else irregular_graph(9, seed)
    rule = rule_named("gt-pd-a")
    if local_steps:
        rule.use_local_steps(local_steps)
    run = Lockstep(rule, graph, problem.start, honest=7, seed=seed)
    agents = [AdaptiveAgent(problem.start.numpy(), row, local_steps) for row in run.neighbours]
    dropped = 0
    for _ in range(25):
        verdict = run.advance(problem, 0.1, forge=lambda frames: 3 - frames, lost=run.chance(loss))
        dropped += (verdict.present & ~verdict.kept).sum()
        for i, agent in enumerate(agents):
            heard = [(slot, j) for slot, j in enumerate(run.neighbours[i]) if run.inbox.present[i, slot]]
            frames = {j: run.inbox.vectors[i, slot].numpy() for slot, j in heard}
            agent.advance(
                run.round,
                run.gradient[i].numpy(),
                0.1,
                frames,
                {j: run.inbox.coins[i, slot].item() for slot, j in heard},
            )
        np.testing.assert_allclose(run.state["decision"], [agent.x for agent in agents], atol=1e-6)
        np.testing.assert_allclose(run.state["tracker_sum"], [agent.P for agent in agents], atol=1e-6)
        np.testing.assert_allclose(run.rule.probe(run.state), [agent.probe for agent in agents], atol=1e-6)
    assert dropped or ring


def attacked(forge, silence=False, dtype=torch.float64):
    """Six honest agents beside four liars, the most that each of them tolerates."""
    problem = Quadratics(6, heterogeneity=0.1, noise=0.05, dtype=dtype)
    run = Lockstep(rule_named("gt-pd-a"), nx.complete_graph(10), problem.start, honest=6)
    for _ in range(200):
        run.advance(problem, 0.1, forge=forge, lost=~run.hostile & (run.table != 0) if silence else None)
    return problem, run


@pytest.mark.parametrize("value", [1e3, 1e14, 3e38, torch.inf, torch.nan])
def test_wild_frames_do_no_harm_in_float32(value):
    problem, run = attacked(lambda frames: torch.full_like(frames, value), dtype=torch.float32)
    assert problem.error(run) < 0.2
    assert not run.verdict.kept[run.hostile].any()


def test_silence_does_not_hand_the_majority_to_the_liars():
    problem, run = attacked(lambda frames: torch.full_like(frames, 100.0), silence=True)
    assert run.verdict.present[run.hostile].all()
    assert problem.error(run) < 1


def test_liars_who_push_together_share_about_one_vote():
    problem = Quadratics(6, heterogeneity=0.3, dimensions=200)
    push = 0.3 * torch.randn(200, generator=problem.random, dtype=torch.float64)
    run = Lockstep(rule_named("gt-pd-a"), nx.complete_graph(9), problem.start, honest=6)
    for _ in range(60):
        verdict = run.advance(
            problem,
            0.1,
            forge=lambda frames: (frames.mean(0) + push * torch.tensor([[0], [1]])).expand_as(frames),
        )
    weights = verdict.clip[..., 1]
    assert verdict.kept[run.hostile].all()
    assert 3 * weights[run.hostile].mean() < 1.5 * weights[~run.hostile].mean()


def test_an_honest_agent_with_a_far_larger_gradient_is_not_dropped():
    problem = Quadratics(7, heterogeneity=0.1, noise=0.05, dimensions=50)
    problem.centres[0] += 100 * torch.randn(50, generator=problem.random)
    run = Lockstep(rule_named("gt-pd-a"), nx.complete_graph(7), problem.start)
    for _ in range(150):
        verdict = run.advance(problem, 0.1)
    assert verdict.kept.all()
