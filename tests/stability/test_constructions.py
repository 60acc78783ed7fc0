from dataclasses import replace

import pytest

from gtpd.errors import InputError
from gtpd.rules.server import Server
from gtpd_lab.stability import bounds
from gtpd_lab.stability.descent import replay, stabilities
from gtpd_lab.stability.problem import Problem, Threat, construct, known_constructions


@pytest.mark.parametrize(
    ("n", "f", "byzantine", "poisoning", "poisoning_bound"),
    [
        (3, 1, 15.5, 10, 11),
        (7, 3, 18.910254, 14.5, 15.5),
        (10, 4, 17.237734, 13.166667, 13.666667),
        pytest.param(15, 7, 23.353757, 16.75, 17.75, marks=pytest.mark.heavy),
    ],
)
def test_byzantine_workers_do_more_than_any_poisoning_can(n, f, byzantine, poisoning, poisoning_bound):
    forged, poisoned = (replay(construct(threat, Problem(n, f))) for threat in Threat)
    assert forged["measured"] == pytest.approx(byzantine, abs=1e-6)
    assert poisoned["measured"] == pytest.approx(poisoning, abs=1e-6)
    assert poisoned["upper_bound"] == pytest.approx(poisoning_bound, abs=1e-6)
    assert poisoned["upper_bound"] < forged["measured"] < forged["upper_bound"]


@pytest.mark.parametrize(("samples", "lipschitz"), [(1, 1e-6), (3, 2.5), (1000, 1e6)])
def test_runs_agree_with_the_theory_at_every_size(samples, lipschitz):
    problems = [Problem(n, f, samples, 2, 0.03, lipschitz) for n in range(3, 13) for f in range((n + 1) // 2)]
    rows = list(map(replay, known_constructions(list(Threat), problems)))
    assert len(rows) == 37
    assert [row["measured"] for row in rows] == pytest.approx([row["expected"] for row in rows], 1e-9, 0)


def test_every_step_of_both_runs_goes_through_the_server(monkeypatch):
    rounds, step = [], Server.step

    def counted(server, decision, vectors, which):
        rounds.append((server.settings.aggregator, which.round))
        return step(server, decision, vectors, which)

    monkeypatch.setattr(Server, "step", counted)
    replay(construct(Threat.BYZANTINE, Problem(3, 1, steps=2)))
    assert rounds == [("smea", 1), ("smea", 2)] * 2


def test_attackers_who_see_no_change_do_not_react():
    _, problem, scenario, _ = construct(Threat.BYZANTINE, Problem(7, 3, steps=3))
    assert stabilities(problem, scenario._replace(replacement=scenario.holdings[0]), [None]) == [0]


@pytest.mark.parametrize(
    ("threat", "n", "f", "reason"),
    [
        (Threat.BYZANTINE, 10, 2, "less than a third"),
        (Threat.BYZANTINE, 8, 3, "must be even"),
        (Threat.POISONING, 5, 0, "at least one faulty"),
        (Threat.POISONING, 6, 3, "fewer than half"),
        (Threat.BYZANTINE, 99, 49, "SMEA searches at most"),
    ],
)
def test_sizes_out_of_range_are_refused_with_the_reason(threat, n, f, reason):
    with pytest.raises(InputError, match=reason):
        construct(threat, Problem(n, f))


def test_the_bounds_are_the_published_ones():
    problem = Problem(7, 2, samples=4, steps=30, step_size=0.2, lipschitz=3)
    strong = replace(problem, convexity=0.5)
    assert problem.upper_bound(Threat.BYZANTINE) == pytest.approx(108 * ((8 / 3) ** 0.5 + 1 / 20))
    assert problem.upper_bound(Threat.POISONING) == pytest.approx(108 * (2 / 5 + 1 / 20))
    assert strong.upper_bound(Threat.BYZANTINE) == pytest.approx(36 * ((8 / 3) ** 0.5 + 1 / 20))
    assert strong.upper_bound(Threat.POISONING) == pytest.approx(36 * (2 / 3 + 1 / 12))


def test_a_bound_refuses_what_it_does_not_cover():
    with pytest.raises(ValueError, match="f < n/2"):
        bounds.poisoning_strongly_convex(4, 2, 10, convexity=1)
    with pytest.raises(ValueError, match="no aggregator"):
        bounds.byzantine_convex(7, 3, 10, kappa=1, step_size=0.1, steps=10)
    with pytest.raises(InputError, match="1/L"):
        Problem(7, 3, step_size=0.5, convexity=3)
