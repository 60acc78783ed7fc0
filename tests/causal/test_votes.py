"""Which votes count, and what they do."""

import json
import math

import networkx as nx
import pytest

from examples.causal import ten_nodes
from gtpd.causal import Received, decisions, from_networkx, merge, model_hash, propose, to_networkx
from gtpd.causal.documents import MAX_EDGES, MAX_FILE_BYTES
from gtpd.errors import InputError
from tests.causal.federation import BASE, edge, edges_of, removal, signed, vote

AB = {"edges": [vote("ab")]}
CHAIN = BASE | {"edges": [edge("ab"), edge("bc")]}


def merge4(*bodies, base=BASE, extra=(), **options):
    """Four nodes, one liar, so a quorum of three."""
    return merge(base, [*signed(*bodies), *extra], nodes=4, faulty=1, **options)


def reasons(merged):
    return [
        (it["change"], it.get("variable") or it["cause"] + it["effect"], it["reason"])
        for it in merged["decisions"]
    ]


@pytest.mark.parametrize(
    ("nodes", "faulty", "quorum"), [(1, 0, 1), (4, 1, 3), (9, 1, 7), (10, 3, 7), (9, 4, 9)]
)
def test_the_quorum_comes_from_the_federation_and_not_from_who_answered(nodes, faulty, quorum):
    for votes in (quorum - 1, quorum):
        merged = merge(BASE, signed(*[AB] * votes), nodes=nodes, faulty=faulty)
        assert (merged["quorum"], bool(merged["model"]["edges"])) == (quorum, votes == quorum)


def test_silence_is_not_zero():
    bodies = [{"edges": [vote("ab", value, value)]} for value in (1, 2, 3, 7, 900)]
    assert edges_of(merge(BASE, signed(*bodies, {}), nodes=7, faulty=1)["model"]) == {"ab": (4, 4)}


def test_empty_deltas_change_nothing():
    assert merge4({}, {}, {}, base=CHAIN)["model"] == CHAIN


def test_each_number_of_an_existing_edge_needs_its_own_quorum():
    body = {"edges": [removal("ab") | {"coefficient": 2, "evidence": 1}]}
    merged = merge4(body, body, body, {"edges": [vote("ab", 2, 99)]}, base=CHAIN)
    assert edges_of(merged["model"])["ab"] == (2, 1)


@pytest.mark.parametrize(
    ("body", "fault", "times"),
    [
        ({"edges": [vote("ab", math.nan)]}, "a number is not finite", 1),
        ({"edges": [vote("ab", evidence=math.inf)]}, "a number is not finite", 1),
        ({"edges": [vote("ab", delay=-1)]}, "the delay is negative", 1),
        ({"edges": [vote("ab", evidence=0.49)]}, "the evidence is below the threshold", 1),
        ({"edges": [removal("ab") | {"delay": 1, "evidence": 1}]}, "the coefficient or delay is missing", 1),
        ({"edges": [vote("ab"), vote("ab", 2)]}, "contradicted in the same delta", 2),
        ({"edges": [vote("ab")], "remove_edges": [removal("ab")]}, "contradicted in the same delta", 1),
    ],
)
def test_an_invalid_vote_costs_only_itself(body, fault, times):
    both = {"edges": [vote("ab"), vote("cd", evidence=0.5)]}
    third = json.dumps(body | {"node": "x", "edges": [*body["edges"], vote("cd")]})
    merged = merge4(both, both, extra=[third])
    assert list(edges_of(merged["model"])) == ["cd"]
    assert (merged["decisions"][-1]["support"], merged["decisions"][-1]["invalid"]) == (2, {fault: times})


def test_the_temporal_order_binds_edges_and_cannot_be_voted_away():
    base = {"variables": {"a": {"order": 1}, "b": {"order": 2}, "c": {"order": 2}, "d": {}}, "edges": []}
    body = {
        "variables": {"a": {"order": 3}, "e": {"order": 9}},
        "edges": [vote(pair) for pair in ("ba", "cb", "da", "ea")],
    }
    merged = merge4(body, body, body, base=base)
    assert list(edges_of(merged["model"])) == ["cb", "da"]
    assert merged["model"]["variables"]["a"] == {"order": 1}


def test_repeating_a_vote_or_a_delta_adds_nothing():
    merged = merge4(AB, {"edges": [vote("ab")] * 5}, extra=signed(AB) * 5)
    assert (merged["decisions"][0]["support"], merged["abstentions"]) == (2, [])


def test_two_ways_to_write_an_accent_are_one_name():
    bodies = ({"variables": {name: {}}} for name in ("caf\u00e9", "caf\u00e9", "cafe\u0301"))
    assert "caf\u00e9" in merge4(*bodies)["model"]["variables"]


def test_two_different_deltas_cancel_a_node():
    merged = merge4(AB, AB, AB, extra=signed({}))
    assert (merged["voters"], merged["model"]["edges"]) == (["n1", "n2"], [])
    assert "different deltas" in merged["abstentions"][0]["reason"]


@pytest.mark.parametrize(
    ("delta", "reason"),
    [
        (b"\xff\xfe", "not UTF-8"),
        ("", "Invalid JSON"),
        pytest.param("[" * 100_000, "Invalid JSON", id="deep"),
        ('{"node": "\\ud800"}', "Invalid JSON"),
        ("[]", "should be an object"),
        (None, "should be a valid dictionary"),
        ({}, "node: this key is missing"),
        ({"node": "x\x1b[2J"}, "node: a name may hold no control characters"),
        ({"node": "x", "\x1b": 1}, r"\x1b: unknown key"),
        ({"node": "x", "edges": [vote("ab", "0.5")]}, "edges[0].coefficient: should be a valid number"),
        ({"node": "x", "edges": [vote("ab", True)]}, "edges[0].coefficient: should be a valid number"),
        ({"node": "x", "edges": [vote("ab", 10**400)]}, "edges[0].coefficient: should be a valid number"),
        ({"node": "x", "Edges": []}, "did you mean 'edges'"),
        ({"node": "x", "base": "0" * 64}, "made for another base"),
        ({"node": "x", "remove_edges": [removal("ab")] * (MAX_EDGES + 1)}, "at most 100000 items"),
        pytest.param(bytes(MAX_FILE_BYTES + 1), "larger than the limit of 32 MiB", id="huge"),
    ],
)
def test_a_broken_delta_abstains_and_the_merge_goes_on(delta, reason):
    merged = merge4(AB, AB, AB | {"base": model_hash(BASE)}, extra=[Received(delta, "x.json")])
    assert list(edges_of(merged["model"])) == ["ab"]
    (abstention,) = merged["abstentions"]
    assert abstention["source"] == "x.json"
    assert reason in abstention["reason"]


def test_an_authenticated_sender_cannot_speak_for_another():
    merged = merge4(AB, AB, AB, extra=[Received({"node": "n0"}, sender="n3")])
    assert (merged["voters"], merged["abstentions"]) == (["n0", "n1", "n2", "n3"], [])


def test_invented_nodes_are_refused_or_abstain():
    with pytest.raises(InputError, match="more than 4 nodes"):
        merge4(*[AB] * 5)
    merged = merge4(*[AB] * 5, members=["n0", "n1", "y", "z"])
    assert (merged["model"]["edges"], len(merged["abstentions"])) == ([], 3)


def test_variables_change_first_then_removals_then_additions():
    body = {
        "variables": {"a": {"type": "binary"}, "b": {}, "e": {}},
        "remove_variables": ["c", "z"],
        "remove_edges": [removal("ab"), removal("ad")],
        "edges": [vote(pair) for pair in ("ba", "ae", "ac", "dd")],
    }
    merged = merge4(body, body, body, {"variables": {"a": {"type": "count"}}}, base=CHAIN)
    assert merged["model"] == {
        "variables": {"a": {"type": "binary"}, "b": {}, "d": {}, "e": {}},
        "edges": [edge("ae"), edge("ba")],
    }
    assert reasons(merged) == [
        ("remove-variable", "c", decisions.CARRIED),
        ("remove-variable", "z", decisions.ABSENT),
        ("retype-variable", "a", decisions.CARRIED),
        ("keep-variable", "b", decisions.CARRIED),
        ("add-variable", "e", decisions.CARRIED),
        ("retype-variable", "a", decisions.OUTVOTED),
        ("remove-edge", "ab", decisions.CARRIED),
        ("remove-edge", "ad", decisions.ABSENT),
        ("remove-edge", "bc", decisions.ORPHANED),
        ("add-edge", "ac", decisions.DANGLES),
        ("add-edge", "ae", decisions.CARRIED),
        ("add-edge", "ba", decisions.CARRIED),
        ("add-edge", "dd", decisions.CLOSES_CYCLE),
    ]


def test_acyclic_deltas_can_still_carry_a_cycle():
    ring = ["ab", "bc", "cd", "da"]
    merged = merge4(*({"edges": [vote(pair) for pair in ring if pair != left_out]} for left_out in ring))
    assert reasons(merged)[-1] == ("add-edge", "da", decisions.CLOSES_CYCLE)
    assert list(edges_of(merged["model"])) == ring[:3]


def test_a_model_never_outgrows_the_limits_of_a_base(monkeypatch):
    monkeypatch.setattr(decisions, "MAX_VARIABLES", 4)
    monkeypatch.setattr(decisions, "MAX_EDGES", 2)
    merged = merge4(*[{"variables": {"e": {}}, "edges": [vote("cd")]}] * 3, base=CHAIN)
    assert merged["model"] == CHAIN
    assert {reason for *_, reason in reasons(merged)} == {decisions.FULL}


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([edge("az")], r"edges\[0\]: 'z' is not a variable"),
        ([edge("ab"), edge("ab")], "a -> b is given twice"),
        ([edge("ab"), edge("bc"), edge("cb")], "b -> c is part of a cycle"),
        ([edge("aa")], "a -> a is part of a cycle"),
        ([edge("ab", math.nan)], "finite"),
        ([edge("ab", delay=-1)], "delay: should be greater than or equal to 0"),
    ],
)
def test_a_broken_base_is_an_error(edges, message):
    with pytest.raises(InputError, match=message):
        merge4(base=BASE | {"edges": edges})


def test_the_hash_depends_on_the_model_and_not_on_its_spelling():
    respelt = {"edges": [edge("bc", delay=1), edge("ab")], "variables": {name: {} for name in "dcba"}}
    assert model_hash(respelt) == model_hash(json.dumps(respelt)) == model_hash(CHAIN) != model_hash(BASE)


def test_networkx_graphs_go_in_and_come_out():
    graph = to_networkx(CHAIN)
    assert from_networkx(graph) == CHAIN
    graph.remove_node("c")
    graph.add_node("e", type="count", colour="ignored")
    graph.add_edge("b", "e", coefficient=2, delay=0)
    with pytest.raises(InputError, match="evidence: this key is missing"):
        propose("n0", CHAIN, graph)
    nx.set_edge_attributes(graph, 1.0, "evidence")
    assert merge(CHAIN, [propose("n0", CHAIN, graph)], nodes=1, faulty=0)["model"] == from_networkx(graph)
    with pytest.raises(InputError, match="no direction"):
        from_networkx(graph.to_undirected())


def test_the_example_recovers_the_model_that_the_naive_merge_loses():
    ours, naive, honest = ten_nodes.compare(ten_nodes.make_deltas(0)).values()
    assert ours[0] == honest[0] == 0 < naive[0]
    assert ours[1] < 0.1 < 100 < naive[1]
    assert (ours[2], naive[2]) == (True, False)
