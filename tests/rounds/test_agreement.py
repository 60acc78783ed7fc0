"""How a run ends: what it costs, and what becomes of agents that are late, restarted or too few."""

import math
import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from gtpd.rounds.agreement import Agreement, Certified, Decided, Failed
from gtpd.rounds.broadcast import Broadcasts
from gtpd.rounds.endorsements import subject_of
from gtpd.rounds.quorums import Quorums
from gtpd.rounds.transfers import MOST_REQUESTS, vector_digest
from gtpd.v1 import agreement_pb2 as wire
from tests.rounds.ending import (
    MANIFEST,
    ROUNDS,
    SIZE,
    STEP,
    TIMING,
    FakeKeyring,
    World,
    candidate,
    chain,
    endorsement,
    message,
    tally,
    vector,
)

ONE, OTHER = vector(1.0), vector(2.0)


def machine(members=3, store=lambda endorsement: None, stored=()):
    return Agreement(
        FakeKeyring(0), members=members, rounds=ROUNDS, size=SIZE, timing=TIMING, store=store, stored=stored
    )


def candidates(signers, model):
    return message(candidates=wire.Candidates(candidates=[candidate(each, model) for each in signers]))


def endorsements(signers, model, members=3):
    made = [endorsement(each, vector_digest(model), members) for each in signers]
    return message(endorsements=wire.Endorsements(endorsements=made))


def answer(model, values=None):
    values = model if values is None else values
    return message(model=wire.Model(digest=vector_digest(model), values=values.tobytes()))


def sent(agreement, kind):
    return [(peer, each) for peer, each in agreement.take_outbox() if each.HasField(kind)]


def certified_model(world):
    [bits] = {agent.outcome.model.tobytes() for agent in world.honest}
    return np.frombuffer(bits, np.float32)


@pytest.mark.parametrize("members", range(2, 40))
def test_quorums_intersect_as_they_claim(members):
    quorums = Quorums(members)
    assert members - quorums.liars >= quorums.majority > quorums.liars
    assert 2 * quorums.strong - members > quorums.liars >= 2 * (quorums.strong - 1) - members
    third = (members - 1) // 3
    assert quorums.withstood(quorums.certified) >= third > quorums.withstood(quorums.certified - 1)
    assert quorums.certified <= members - third


@pytest.mark.parametrize(("members", "present"), [(2, 2), (3, 3), (4, 3), (8, 8), (8, 6), (32, 32)])
def test_equal_models_are_certified_in_two_exchanges_with_no_timer_relay_or_transfer(members, present):
    world = World(dict.fromkeys(range(present), ONE), members).run()
    assert max(agent.ended_at for agent in world.honest) == pytest.approx(0.02)
    assert world.sent["chain"] == present * (members - 1)
    assert not world.sent["request"]
    assert all(agent.machine.everyone_signed == (present == members) for agent in world.honest)


def test_one_drifted_agent_fetches_the_model_once():
    world = World(dict.fromkeys(range(7), ONE) | {7: OTHER}).run()
    assert (certified_model(world) == ONE).all()
    assert world.sent["model"] == 1


def test_of_different_models_the_most_central_wins_without_waiting_to_gather():
    world = World({index: vector(value) for index, value in enumerate([0, 10, 11, 12, 50])}).run()
    assert (certified_model(world) == 11).all()
    assert max(agent.ended_at for agent in world.honest) < 3 * STEP + 1


def test_large_models_get_the_time_that_a_slow_link_needs():
    size = 2_500_000
    world = World({0: np.zeros(size, np.float32), 1: np.ones(size, np.float32)}, members=3)
    send = world.send
    # Two models' time at 10 Mbit/s.
    world.send = lambda *sent: world.at(world.now + 16 * sent[2].HasField("model"), send, *sent)
    world.delay = lambda sender, recipient: STEP / 2 - 0.01
    assert len(certified_model(world.run())) == size


def test_an_agent_is_called_only_once_an_honest_member_is_ending():
    agreement = machine(members=5)
    agreement.received(1, candidates([1, 2], ONE), 0.0)
    assert not agreement.called
    agreement.received(1, candidates([3], OTHER), 0.0)
    assert agreement.called


def test_an_absent_agent_adopts_the_model_and_adds_its_signature():
    world = World({0: ONE, 1: ONE, 2: OTHER})
    late = world.honest[2]
    late.stops_at = 0.0
    world.run({2: math.inf})
    assert len(world.honest[0].outcome.endorsements) == 2
    late.restart()
    assert (certified_model(world.settle()) == ONE).all()
    assert all(agent.machine.everyone_signed for agent in world.honest)


def test_a_finished_agent_that_is_started_again_serves_the_certificate_and_the_model():
    again = machine(stored=endorsements([0, 1], ONE).endorsements.endorsements)
    assert again.called
    again.received(2, message(request=wire.ModelRequest(digest=vector_digest(ONE))), 0.0)
    again.begin(ONE, 0.0)
    assert isinstance(again.poll(0.0), Certified)
    outbox = again.take_outbox()
    assert (2, answer(ONE)) in outbox
    assert (2, endorsements([0, 1], ONE)) in outbox


def test_an_agent_that_endorsed_another_model_adopts_the_majoritys_but_keeps_its_promise():
    promise = endorsement(0, vector_digest(OTHER), 3)
    agreement = machine(store=pytest.fail, stored=[promise])
    agreement.begin(OTHER, 0.0)
    agreement.received(1, endorsements([1, 2], ONE), 0.0)
    agreement.received(1, answer(ONE), 0.0)
    outcome = agreement.poll(0.0)
    assert (outcome.model == ONE).all()
    assert [each.signature.agent for each in outcome.endorsements] == [1, 2]


def test_a_decision_that_a_majority_overtakes_is_not_signed():
    agreement = machine(store=pytest.fail)
    agreement.begin(OTHER, 0.0)
    agreement.received(1, candidates([1, 2], OTHER), 0.0)
    decided = agreement.poll(0.0)
    agreement.received(1, endorsements([1, 2], ONE), 0.0)
    agreement.endorse(decided, MANIFEST, decided.digest, tally(3), 0.0)
    agreement.received(1, answer(ONE), 0.0)
    assert agreement.poll(0.0).digest == vector_digest(ONE)


def test_an_endorsement_that_cannot_be_stored_does_not_leave():
    def full_disk(endorsement):
        raise OSError("full")

    agreement = machine(store=full_disk)
    agreement.begin(ONE, 0.0)
    agreement.received(1, candidates([1, 2], ONE), 0.0)
    with pytest.raises(OSError, match="full"):
        agreement.endorse(agreement.poll(0.0), MANIFEST, MANIFEST, tally(3), 0.0)
    assert not sent(agreement, "endorsements")


def test_a_certificate_counts_though_one_of_its_signers_showed_us_another_endorsement():
    agreement = machine()
    agreement.begin(ONE, 0.0)
    agreement.received(2, endorsements([2], OTHER), 0.0)
    agreement.received(1, endorsements([1, 2], ONE), 0.0)
    assert isinstance(agreement.poll(0.0), Decided)


def test_holders_that_stall_or_send_other_values_do_not_block_a_fetch():
    agreement = machine(members=5)
    agreement.begin(OTHER, 0.0)
    agreement.received(1, endorsements([1, 2, 3], ONE, members=5), 0.0)
    agreement.received(1, answer(ONE, OTHER), 0.0)
    now = agreement.poll(agreement.poll(0.0).until).until
    agreement.poll(now)
    assert [peer for peer, _ in sent(agreement, "request")] == [1, 2, 3]
    agreement.received(3, answer(ONE), now)
    assert (agreement.poll(now).model == ONE).all()


def test_a_peer_gets_each_model_once_on_a_stream():
    agreement = machine()
    agreement.begin(ONE, 0.0)
    for _ in range(2):
        for _ in range(2 * MOST_REQUESTS):
            agreement.received(1, message(request=wire.ModelRequest(digest=vector_digest(ONE))), 0.0)
        assert sent(agreement, "model") == [(1, answer(ONE))]
        agreement.connected(1)


def test_an_agent_whose_model_is_ruined_adopts_the_others():
    assert (certified_model(World({0: ONE, 1: ONE, 2: vector(np.nan)}).run()) == ONE).all()


def test_half_of_the_members_fail_plainly():
    world = World({0: ONE, 1: ONE}, members=4).run()
    for agent in world.honest:
        assert agent.outcome == Failed("only 2 of the 4 members reached the end of the run, and it takes 3")
        assert agent.ended_at == pytest.approx(TIMING.give_up, abs=1)
        assert not agent.disk


def test_an_agent_with_other_settings_fails_plainly_and_the_rest_finish():
    world = World(dict.fromkeys(range(3), ONE))
    world.honest[2].manifest = bytes(32)
    world.run()
    assert "other settings" in world.honest[2].outcome.reason
    assert {subject_of(each).manifest for each in world.honest[0].outcome.endorsements} == {MANIFEST}


def test_signatures_for_a_run_of_another_length_do_not_count():
    agreement = Agreement(
        FakeKeyring(0), members=3, rounds=ROUNDS + 1, size=SIZE, timing=TIMING, store=pytest.fail
    )
    for replayed in (candidates([1, 2], ONE), endorsements([1, 2], ONE)):
        replayed.rounds += 1
        agreement.received(1, replayed, 0.0)
    assert not agreement.called


@pytest.mark.parametrize(
    ("signers", "steps", "accepted"),
    [([1], 1, True), ([1], 1.01, False), ([1, 2, 3], 3, True), ([1, 1], 2, False), ([1, 5], 2, False)],
)
def test_a_broadcast_value_has_one_step_for_each_member_that_signed_it(signers, steps, accepted):
    broadcasts = Broadcasts(FakeKeyring(0), Quorums(5), ROUNDS, STEP, longest=100)
    broadcasts.started_at = 0.0
    assert broadcasts.received_chain(chain(signers, wire.Proposal()).chain, steps * STEP) == accepted


def test_a_liar_cannot_make_us_relay_more_than_two_of_its_values():
    agreement = machine()
    for claim in range(50):
        agreement.received(1, chain([1], wire.Proposal(distances=[wire.Distance(distance=claim)])), 0.0)
    assert len(sent(agreement, "chain")) == 2 * 2


def test_padding_is_not_passed_on():
    agreement = machine()
    padded = chain([1], wire.Proposal())
    padded.chain.signatures[0].MergeFromString(b"\x7a\x7f" + bytes(127))
    agreement.received(1, padded, 0.0)
    assert sent(agreement, "chain")[0][1] == chain([1, 0], wire.Proposal())


def test_garbled_messages_never_raise():
    world = World({0: ONE, 1: OTHER, 2: vector(3.0)})
    samples, send = [], world.send
    world.send = lambda *sent: (samples.append(sent[2].SerializeToString()), send(*sent))
    world.run()
    chance = random.Random(0)
    for _ in range(30):
        agreement = machine()
        agreement.begin(ONE, 0.0)
        for now, sample in enumerate(samples):
            garbled = bytearray(sample)
            garbled[chance.randrange(len(garbled))] = chance.randrange(256)
            try:
                parsed = wire.AgreementMessage.FromString(bytes(garbled))
            except DecodeError:
                continue
            agreement.received(chance.choice([1, 2]), parsed, now)
            agreement.poll(now)
            agreement.take_outbox()
