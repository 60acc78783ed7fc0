"""What `gtpd status` says of whose data counts, from a status as an agent writes it."""

import pytest

from gtpd.cli.status import describe
from gtpd.state.status import NeighbourStatus, Status, discounted


def rows(text):
    return {line.split()[0]: line.split() for line in text.splitlines() if line}


@pytest.mark.parametrize(
    ("weights", "low"),
    [
        ({0: 0.9, 1: 0.02}, [1]),
        ({0: 0.2, 1: 0.3, 2: 0.16}, []),
        ({0: 0, 1: 0, 2: 0.4, 3: 0.3, 4: 0.3}, [0, 1]),
    ],
)
def test_discounted_means_under_half_of_the_median_weight(weights, low):
    assert discounted(weights) == low


def test_a_kept_edge_with_no_weight_a_proof_and_being_out_of_step_are_all_said():
    kept = {"connected": True, "trust": 1.0, "same_model": False}
    neighbours = [
        NeighbourStatus(1, "heard", weight=0.9, mean_share=0.9, **kept),
        NeighbourStatus(2, "slighted", weight=0.01, mean_share=0.002, discounted=True, **kept),
        NeighbourStatus(3, "caught", out=True, **kept),
    ]
    own = {"phase": "training", "in_step": 1, "mean_share": 0.098, "discounted": True}
    text = describe(Status(0, "us", "gt-pd-c", 10, [], neighbours, **own))
    assert "OUT OF STEP: only 1 of the 4 members" in text
    assert "this site's updates are DISCOUNTED, to 9.8% of the weight; an equal share is 25.0%" in text
    assert (rows(text)["slighted"][3], rows(text)["slighted"][-1]) == ("0.2%", "discounted")
    assert rows(text)["heard"][-1] == "0"
    assert "the proof is proofs/agent-3.json" in text
    assert "trust" not in text
