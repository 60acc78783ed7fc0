"""One state machine, told by hand what its five neighbours do. It tolerates two liars."""

import numpy as np
import pytest

from gtpd.roster import CoinKeys, Roster, toss
from gtpd.rounds.machine import Close, GiveUp, Rounds, Wait
from gtpd.rounds.mailbox import Frame
from gtpd.rounds.timing import Timing

OWN = np.ones((2, 3), np.float32)


def machine(reuses_frames=True, first=5):
    rounds = Rounds(
        range(5), first=first, last=1000, timing=Timing(), diameter=0, reuses_frames=reuses_frames, now=0
    )
    for neighbour in range(5):
        rounds.connected(neighbour)
    rounds.publish(OWN, {})
    return rounds


def hear(rounds, neighbours, round, vectors=2 * OWN, now=0):
    for neighbour in neighbours:
        rounds.received(neighbour, Frame(round, vectors), now)


def test_punctual_liars_cannot_end_a_round():
    rounds = machine()
    hear(rounds, [0, 1], 5)
    assert isinstance(rounds.poll(0), Wait)
    assert "has 2 of the 3" in rounds.poll(100).paused
    assert isinstance(rounds.poll(601), GiveUp)


@pytest.mark.parametrize(("claimants", "following"), [([0, 1], 6), ([0, 1, 2], 900)])
def test_an_agent_jumps_on_the_word_of_more_than_f_neighbours_only(claimants, following):
    rounds = machine()
    hear(rounds, range(5), 5)
    for neighbour in claimants:
        rounds.announced(neighbour, 900)
    assert rounds.poll(0).following == following


def echoed(rounds, vectors):
    rounds.publish(vectors, {})
    hear(rounds, [0, 1, 2], rounds.round, vectors.copy())
    hear(rounds, [3, 4], rounds.round, -vectors)
    return rounds.poll(0)


def test_after_ten_rounds_echoes_do_not_count_as_company():
    rounds = machine()
    assert [type(echoed(rounds, n * OWN)) for n in range(2, 13)] == [Close] * 10 + [Wait]
    assert "[0, 1, 2] send only echoes" in rounds.poll(100).paused


def test_agents_that_stand_still_together_are_no_echo():
    rounds = machine()
    assert all(isinstance(echoed(rounds, OWN), Close) for _ in range(30))


def test_a_rejected_frame_is_absent_and_not_awaited():
    rounds = machine(reuses_frames=False)
    hear(rounds, [4], 4)
    hear(rounds, range(4), 5)
    assert isinstance(rounds.poll(0), Wait)
    rounds.rejected(4, 5)
    assert set(rounds.poll(0).frames) == {0, 1, 2, 3}


@pytest.mark.parametrize(("reuses_frames", "rounds_used"), [(True, 11), (False, 1)])
def test_an_old_frame_stands_in_for_ten_rounds_if_the_rule_allows(reuses_frames, rounds_used):
    rounds = machine(reuses_frames)
    hear(rounds, [4], 5)
    rounds.disconnected(4)
    used = 0
    for round in range(5, 30):
        hear(rounds, range(4), round)
        used += 4 in rounds.poll(0).frames
    assert used == rounds_used


def test_a_new_stream_discards_the_old_frames_and_sends_no_old_tag():
    rounds = machine()
    hear(rounds, range(5), 5)
    rounds.poll(0)
    hear(rounds, range(5), 6)
    rounds.connected(4)
    assert rounds.publish(OWN, {3: 5, 4: 5}) == {3: 5, 4: 0}
    rounds.disconnected(4)
    close = rounds.poll(0)
    assert (set(close.frames), close.renewed) == ({0, 1, 2, 3}, {4})


def test_denied_neighbours_leave_the_plan_and_so_lower_the_quorum():
    rounds = machine()
    hear(rounds, [0, 1, 4], 5)
    rounds.deny({2, 3, 4})
    close = rounds.poll(0)
    assert (set(close.frames), close.denied) == ({0, 1}, {2, 3, 4})


def test_a_neighbour_that_finished_a_shorter_run_is_no_company_for_the_rest_of_ours():
    rounds = machine()
    for neighbour in range(5):
        rounds.received(neighbour, Frame(5, 2 * OWN, done=True), 0)
    assert isinstance(rounds.poll(0), Close)
    rounds.poll(0)
    assert "were given fewer rounds" in rounds.poll(100).paused


@pytest.mark.parametrize(("ahead", "anchors"), [(20, 0), (200, 3)])
def test_only_after_a_long_absence_does_an_agent_take_up_its_neighbours_model(ahead, anchors):
    rounds = machine()
    hear(rounds, range(3), ahead)
    assert len(rounds.poll(0).anchors) == anchors


def test_coins_are_uniform_shared_along_an_edge_and_otherwise_private():
    one, other = CoinKeys({1: b"edge"}, b"one"), CoinKeys({0: b"edge"}, b"other")
    assert Roster(0, [1], one).coin_keys(shared=True) == Roster(1, [0], other).coin_keys(shared=True)
    assert len({key for keys in (one, other) for key in Roster(2, [0, 1], keys).coin_keys(shared=False)}) == 4
    counts, _ = np.histogram([toss(b"edge", round) for round in range(4000)], bins=4, range=(0, 1))
    assert counts == pytest.approx([1000] * 4, rel=0.1)


def anchored_rounds(rounds, leads):
    anchored = []
    for lead in leads:
        hear(rounds, range(5), rounds.round + lead)
        anchored.append(bool(rounds.poll(0).anchors))
    return anchored


@pytest.mark.parametrize("leads", [[2] * 50, [2, 2, 6, 3, 4, 0, 5, 4, 2, 12, 3], [20, 20]])
def test_an_absence_that_is_learnt_of_in_short_jumps_still_ends_in_rejoining(leads):
    anchored = anchored_rounds(machine(reuses_frames=False), leads)
    assert (anchored[0], anchored[-1]) == (False, True)


@pytest.mark.parametrize(("lead", "rejoins"), [(4, False), (8, True)])
def test_a_slow_agent_keeps_its_own_model_where_its_late_frames_count(lead, rejoins):
    assert any(anchored_rounds(machine(), [lead] * 50)) == rejoins


@pytest.mark.parametrize("reuses_frames", [False, True])
def test_rejoining_ends_however_long_the_absence_was(reuses_frames):
    assert sum(anchored_rounds(machine(reuses_frames), [800] + [0] * 100)) == 30
