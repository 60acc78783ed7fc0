import math

import pytest

from gtpd.errors import InputError
from gtpd_lab.search import Candidate, Effort, run_search, search
from tests.lab.runs import federation

RUN = federation("byzantine.count=1", "seed=7").run


def searched(accuracy, attacks, effort):
    seen = []

    def measure(runs):
        seen.extend((run.byzantine[0].attack, run.byzantine[0].strength, run.seed) for run in runs)
        return [accuracy(run.byzantine[0].attack, run.byzantine[0].strength) for run in runs]

    return search(RUN, attacks, effort, measure), seen


def test_it_finds_a_weak_strength_that_harms_most_and_confirms_it_on_other_seeds():
    def accuracy(attack, strength):
        return {"echo": 0.6, "alie": 0.7}.get(attack) or 0.1 + abs(math.log(strength / 0.45)) / 4

    found, seen = searched(accuracy, ["echo", "alie", "fixed"], Effort(None, 2, 3))
    assert [(candidate.attack, candidate.strength) for candidate in found.confirmed] == [
        ("fixed", 0.442),
        ("echo", None),
    ]
    assert found.worst[0].attack == "fixed"
    assert [seed for *_, seed in seen if seed != 7] == [8, 9, 10] * 2
    assert len(set(seen)) == len(seen)


def test_it_stops_where_stronger_is_always_worse_and_spares_the_milder_attacks():
    found, _ = searched(lambda attack, a: 1 / a if attack == "ipm" else 1, ["alie", "ipm"], Effort(1, 1, 1))
    assert found.worst[0].strength == 32
    assert [candidate for candidate in found.screened if candidate.attack == "alie"] == [Candidate("alie")]


@pytest.mark.parametrize(
    ("run", "attack", "message"),
    [(federation().run, "alie", "no attackers"), (RUN, "huge", "--attack: attack: .*did you mean 'hug'")],
)
def test_a_search_that_cannot_run_says_why(run, attack, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_search(run, [attack], Effort(None, 1, 1), tmp_path, 1)
