"""What each kind of bad neighbour costs, on the fake clock."""

import networkx as nx
import pytest

from gtpd.rounds.timing import GRACE_FLOOR
from tests.rounds.world import World

ROUNDS = 300
# A round is 10 ms of work and 1 ms of travel.
UNDISTURBED = ROUNDS * 0.011
GRAPHS = pytest.mark.parametrize("graph", [nx.complete_graph(6), nx.cycle_graph(8)], ids=["complete", "ring"])


def others(world, *apart):
    return [agent for index, agent in world.agents.items() if index not in apart]


def end(agents):
    return max(agent.finished_at for agent in agents)


def all_took_part(world, *apart):
    return all(
        len(agent.closes) > 0.98 * ROUNDS and agent.heard(neighbour) > 0.98
        for agent in others(world, *apart)
        for neighbour in set(agent.neighbours) - set(apart)
    )


@GRAPHS
def test_without_faults_every_frame_is_used_in_its_own_round(graph):
    world = World(graph, ROUNDS).run()
    for agent in world.agents.values():
        assert [[f.round for f in c.frames.values()] for c in agent.closes] == [
            [round] * len(agent.neighbours) for round in range(1, ROUNDS + 1)
        ]
    assert end(others(world)) == pytest.approx(UNDISTURBED, rel=0.01)


@GRAPHS
def test_a_killed_neighbour_costs_no_waiting(graph):
    world = World(graph, ROUNDS)
    world.at(1.0, world.agents[0].kill)
    world.run()
    assert world.agents[1].heard(0) < 0.35
    assert end(others(world, 0)) < UNDISTURBED + 0.05
    assert all_took_part(world, 0)


@GRAPHS
def test_a_frozen_neighbour_costs_one_grace_time_once(graph):
    world = World(graph, ROUNDS)
    world.at(1.0, setattr, world.agents[0], "frozen", True)
    world.run()
    assert UNDISTURBED + GRACE_FLOOR / 2 < end(others(world, 0)) < UNDISTURBED + GRACE_FLOOR + 0.1
    assert all_took_part(world, 0)


@GRAPHS
@pytest.mark.parametrize("fault", ["never starts", "stays silent"])
def test_a_neighbour_that_never_speaks_costs_the_startup_time_once(graph, fault):
    world = World(graph, ROUNDS, startup=20)
    world.agents[0].frozen = True
    world.run(absent=[0] if fault == "never starts" else [])
    assert world.agents[1].heard(0) == 0
    assert 20 < end(others(world, 0)) < 20 + UNDISTURBED + 2 * GRACE_FLOOR
    assert all_took_part(world, 0)


def test_nobody_runs_off_without_a_late_starter():
    world = World(nx.cycle_graph(8), ROUNDS)
    world.at(30.0, world.agents[0].start)
    world.run(absent=[0])
    assert all_took_part(world)


@pytest.mark.parametrize("lateness", [0.02, 0.45, 5.0])
@pytest.mark.parametrize("late", [[0], [0, 1, 2]], ids=["one", "three in turn"])
def test_late_neighbours_slow_the_others_by_at_most_three_times(lateness, late):
    world = World(nx.complete_graph(8), 400)
    for turn, index in enumerate(late):
        world.agents[index].work = lambda round, turn=turn: (
            lateness if round > 2 and round % len(late) == turn else 0.01
        )
    world.run()
    assert 1.05 * 400 * 0.011 < end(others(world, *late)) < 3 * 400 * 0.011


def jittery(graph):
    world = World(graph, ROUNDS)
    world.delay = lambda *_: 0.001 * world.random.uniform(0.5, 1.5)
    for agent in world.agents.values():
        agent.work = lambda _: 0.01 * world.random.uniform(0.5, 1.5)
    return world


@pytest.mark.parametrize("lateness", [0.025, 0.1, 0.4])
@pytest.mark.parametrize("graph", [nx.complete_graph(4), nx.cycle_graph(6)], ids=["complete", "ring"])
def test_agents_that_wait_at_different_times_do_not_add_their_waits_up(graph, lateness):
    # On the complete graph each honest agent needs both others for its quorum, so it inherits their waits.
    world = jittery(graph)
    usual = world.delay
    world.delay = lambda sender, _: lateness * world.random.uniform(0.5, 1.5) if sender == 0 else usual()
    world.run()
    assert 1.2 < end(others(world, 0)) / end(others(jittery(graph).run(), 0)) < 3
    assert world.agents[2].heard(1) > 0.9


def test_a_neighbour_that_is_twice_as_slow_is_always_awaited():
    world = World(nx.complete_graph(6), ROUNDS)
    world.agents[0].work = 0.02
    assert all_took_part(world.run())


def test_a_distant_neighbour_keeps_its_say_if_the_rule_reuses_frames():
    world = World(nx.complete_graph(6), ROUNDS, reuses_frames=True)
    world.delay = lambda *ends: 0.1 if 0 in ends else 0.001
    world.run()
    assert all(agent.heard(0) > 0.95 for agent in others(world, 0))
    assert len(world.agents[0].closes) > 0.8 * ROUNDS


def test_the_grace_time_follows_the_round_time():
    world = World(nx.complete_graph(6), 40, work=2.0)
    world.agents[0].work = lambda round: 5.0 if round == 30 else 2.0
    assert world.run().agents[1].heard(0) == 1


def test_strict_waiting_waits_for_anyone():
    world = World(nx.complete_graph(4), 20, wait="strict")
    world.agents[0].work = 30.0
    assert world.run().agents[1].heard(0) == 1


def test_a_restarted_agent_jumps_to_the_others_and_is_awaited_again():
    world = World(nx.complete_graph(6), ROUNDS)
    world.at(1.0, world.agents[0].kill)
    world.at(2.0, world.agents[0].start)
    world.run()
    assert max(close.following - close.round for close in world.agents[0].closes) > 90
    assert all(0 in close.frames for close in world.agents[1].closes[-100:])


def test_an_agent_that_returns_after_the_others_have_finished_reaches_their_model():
    world = World(nx.complete_graph(6), ROUNDS)
    world.at(1.0, world.agents[0].kill)
    world.at(10.0, world.agents[0].start)
    world.run()
    assert [len(close.frames) for close in world.agents[0].closes[-20:]] == [5] * 20


def test_the_smaller_side_of_a_partition_pauses_and_rejoins():
    world = World(nx.complete_graph(7), 600, round_deadline=1)
    world.at(1.0, world.partition, [0, 1])
    world.at(4.0, world.heal)
    world.run()
    assert "has 1 of the 3 neighbours" in world.agents[0].paused
    assert not world.agents[2].paused
    assert all(len(close.frames) == 6 for agent in others(world) for close in agent.closes[-200:])


def test_an_agent_that_hears_too_few_never_trains_alone_and_gives_up():
    world = World(nx.complete_graph(7), ROUNDS, give_up=30)
    world.at(1.0, world.partition, [0, 1])
    world.run()
    assert world.agents[0].gave_up[0] == pytest.approx(31, abs=0.1)
    assert world.agents[0].closes[-1].round < 95
    assert end(others(world, 0, 1)) < UNDISTURBED + 0.05
