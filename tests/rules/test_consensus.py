import numpy as np
import pytest
import torch

from gtpd.consensus_replica import ConsensusReplica
from gtpd.roster import CoinKeys, Roster, toss
from gtpd.rules.consensus import Judge
from gtpd.rules.exact import FULL_WEIGHT, median_votes
from gtpd.rules.settings import RuleSettings
from tests.lab.runs import share, simulated
from tests.rules.reference_consensus import Model, Voter, agreed

SIZE, STEP_SIZE = 12, 0.1


@pytest.mark.parametrize(("honest", "liars"), [(3, 1), (5, 2), (6, 4)])
@pytest.mark.parametrize("local_steps", [0, 8])
@pytest.mark.parametrize("absence", [0.0, 0.3])
def test_the_fast_path_equals_the_equations(honest, liars, local_steps, absence):
    n, random = honest + liars, np.random.default_rng(honest)
    optima, gain = random.normal(size=(honest, SIZE)), STEP_SIZE if local_steps else 1

    def local_update(points, step):
        return [0.0] * honest, torch.tensor(gain * (points.numpy() - optima) + noise, dtype=torch.float32)

    rosters = [Roster(i, range(n), CoinKeys({}, bytes([i]))) for i in range(honest)]
    settings = RuleSettings(name="gt-pd-c", step_size=STEP_SIZE)
    replica = ConsensusReplica(settings, 60, rosters, np.ones(SIZE, np.float32), local_update, local_steps)
    model, voters = Model(np.ones(SIZE), local_steps), [Voter(n, local_steps) for _ in rosters]
    dropped = clipped = 0
    for t in range(1, 61):
        noise = 0.3 * gain * random.normal(size=optima.shape)
        u = {
            i: model.update(i, t, STEP_SIZE, voter.M, lambda x: gain * (x - optima[i]) + noise[i])  # noqa: B023
            for i, voter in enumerate(voters)
        }
        signed = dict(enumerate(replica.publish()))
        for j in range(honest, n):
            if random.random() >= absence:
                u[j] = random.choice([0.1, 0.3, 2]) * (1 + random.normal(size=SIZE) / 3)
                signed[j] = u[j].astype("<f4").tobytes()
        drift = np.where(np.arange(n) == n - 1, random.choice([0, 32]), 0.0)
        votes = replica.vote(signed, drift)
        for roster, voter, fast in zip(rosters, voters, votes.weights, strict=True):
            coins = [toss(key, t) for key in roster.coin_keys(shared=False)]
            # Rounding down may fall either way.
            np.testing.assert_allclose(fast, voter.ballot(t, u, drift, coins), atol=1)
        ballots = [*votes.weights.tolist(), *random.integers(256, size=(random.integers(liars + 1), n))]
        weights = agreed(ballots, n)
        assert median_votes(np.array(ballots, np.uint8)).tolist() == weights
        replica.combine({j: (signed[j], int(weights[j])) for j in signed if weights[j]})
        for voter in voters:
            voter.settle(weights)
        model.step(u, [weights[j] * (j in u) for j in range(n)])
        np.testing.assert_allclose(replica.decision, model.x, atol=1e-4)
        dropped += sum(not votes.kept[0, j] for j in signed)
        clipped += sum(0 < weights[j] < FULL_WEIGHT for j in signed)
    assert dropped
    assert clipped


def weights_of(updates):
    n = len(updates)
    votes = Judge(n, local_steps=False).vote(
        updates.astype(np.float32), np.ones(n, bool), np.zeros(n), np.full((1, n), 0.5), round=200
    )
    return votes.weights[0] / FULL_WEIGHT


def test_liars_at_the_very_centre_share_one_vote_and_cannot_squeeze_the_others_out():
    honest = np.random.default_rng(0).normal(size=(6, 500))
    weights = weights_of(np.concatenate([honest, np.tile(honest.mean(axis=0) + 1e-3, (4, 1))]))
    assert weights[:6].min() > 0.5
    assert weights[6:].sum() <= 1


@pytest.mark.parametrize("size", [30, 1e6, 1e13])
def test_a_blatant_minority_gets_no_weight_and_costs_the_others_none(size):
    updates = np.random.default_rng(0).normal(size=(10, 500))
    updates[6:] *= size
    weights = weights_of(updates)
    assert weights[:6].min() > 0.9
    assert not weights[6:].any()


@pytest.mark.parametrize(
    ("agents", "liars", "attack", "strength"),
    [(10, 4, "ipm", 3), (10, 4, "insider", 2), (10, 2, "scatter-fixed", 2.5), (4, 1, "mole", 4)],
)
def test_liars_inside_the_honest_spread_cost_little(agents, liars, attack, strength):
    setting = f"network.agents={agents}", f"byzantine.count={liars}", "rounds=200", "rule.step_size=0.5"
    attacked = simulated(*setting, f"byzantine.attack={attack}", f"byzantine.strength={strength}")
    assert attacked.accuracy > simulated(*setting, "byzantine.attack=silent").accuracy - 0.04


@pytest.mark.parametrize("attack", ["silent", "mimic"])
@pytest.mark.parametrize("agents", [3, 4, 5, 9])
def test_a_minority_that_is_absent_or_copies_one_site_silences_no_other(agents, attack):
    liars = list(range((agents - 1) // 2))
    setting = f"network.agents={agents}", f"byzantine.agents={liars}", f"byzantine.attack={attack}"
    result = simulated(*setting, "rounds=60")
    shares = result.histories[agents - 1][-1].shares
    assert min(shares[agent] for agent in result.histories) > 0.3 * sum(shares.values()) / agents > 0


def test_updates_that_get_no_weight_do_not_wipe_a_liars_record():
    random, judge, push = np.random.default_rng(0), Judge(10, local_steps=False), np.eye(500)[0]
    pushed = []
    for round in range(1, 301):
        updates = random.normal(size=(10, 500))
        updates[9] = 30 * push if round % 2 else -30 * push
        votes = judge.vote(updates, np.ones(10, bool), np.zeros(10), np.zeros((1, 10)), round)
        weights = votes.weights[0].astype(float)
        # It withholds every other update from enough voters.
        weights[9] *= round % 2
        judge.settle(weights)
        pushed.append(weights[9] / FULL_WEIGHT)
    assert max(pushed[200:]) < 0.2


def test_an_elected_update_that_came_after_the_ballot_is_remembered_as_if_it_had_come_before():
    random, settings = np.random.default_rng(0), RuleSettings(name="gt-pd-c")
    roster = Roster(0, range(6), CoinKeys({}, b"secret"))
    early, late = (ConsensusReplica(settings, 40, [roster], np.zeros(50, "f4"), None, 0) for _ in range(2))
    for round in range(1, 41):
        updates = {n: (random.normal(size=50) + (n == 5)).astype("<f4").tobytes() for n in range(6)}
        [weights] = early.vote(updates, np.zeros(6)).weights.tolist()
        seen = updates if round == 40 else {n: updates[n] for n in range(5)}
        [others] = late.vote(seen, np.zeros(6)).weights.tolist()
        for replica in (early, late):
            replica.combine({n: (updates[n], weights[n]) for n in updates})
    assert others == weights
    assert weights[5] < FULL_WEIGHT / 2


def test_a_false_model_is_dropped_on_the_decision_channel_though_its_update_would_pass():
    setting = "byzantine.agents=[2]", "byzantine.strength=1", "rounds=200"
    loud, quiet = (simulated(*setting, f"byzantine.attack={name}") for name in ("sign-flip", "ipm"))
    assert share(loud, "kept", {2}) < 0.2
    assert share(quiet, "kept", {2}) > 0.9
