"""Applies the votes: first on variables, then on edges, so that the graph stays acyclic."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

import networkx as nx

from gtpd.causal.ballots import CONTRADICTED, Ballot, Tally
from gtpd.causal.documents import MAX_EDGES, MAX_VARIABLES, Change, Decision, Edge, Pair, Variable

CARRIED = "reached the quorum"
OUTVOTED = "too few valid votes"
ABSENT = "not in the model"
FULL = "the model is at its size limit"


def _change(old: Variable | None, new: Variable | None) -> Change:
    if new is None:
        return "remove-variable"
    return "add-variable" if old is None else "keep-variable" if new == old else "retype-variable"


def _proposals(ballots: Iterable[Ballot], base: Mapping[str, Variable]) -> list[Decision]:
    """Each distinct proposal with its votes counted, and refused so far."""
    # Keyed by the name and the definition as text, empty for a removal. None counts valid votes.
    counts: dict[tuple[str, str], Counter[str | None]] = defaultdict(Counter)
    definitions: dict[str, Variable] = {}
    for ballot in ballots:
        for name in ballot.removed_variables:
            counts[name, ""][CONTRADICTED if name in ballot.variables else None] += 1
        for name, given in ballot.variables.items():
            definition = base.get(name, {}) | given
            fault = CONTRADICTED if name in ballot.removed_variables else None
            # Existing edges were checked against this order.
            if name in base and definition.get("order") != base[name].get("order"):
                fault = "a variable's order cannot change"
            text = repr(sorted(definition.items()))
            definitions[text] = definition
            counts[name, text][fault] += 1

    proposals = []
    for (name, text), votes in sorted(counts.items()):
        change = _change(base.get(name), definitions.get(text))
        proposal = Decision(
            change=change, variable=name, support=votes[None], accepted=False, reason=OUTVOTED
        )
        if invalid := {fault: times for fault, times in votes.items() if fault}:
            proposal["invalid"] = dict(sorted(invalid.items()))
        if text:
            proposal["definition"] = definitions[text].copy()
        proposals.append(proposal)
    return proposals


def decide_variables(
    ballots: Iterable[Ballot], base: Mapping[str, Variable], quorum: int
) -> tuple[dict[str, Variable], list[Decision]]:
    """A quorum is a majority and a node has one vote on a variable, so no two proposals for it both pass."""
    variables = dict(base)
    decisions = sorted(_proposals(ballots, base), key=lambda it: ("definition" in it, -it["support"]))
    for decision in decisions:
        name, definition = decision["variable"], decision.get("definition")
        if decision["support"] < quorum:
            continue
        if definition is None and name not in variables:
            decision["reason"] = ABSENT
        elif name not in variables and len(variables) >= MAX_VARIABLES:
            decision["reason"] = FULL
        else:
            decision["accepted"], decision["reason"] = True, CARRIED
            if definition is None:
                del variables[name]
            else:
                variables[name] = definition.copy()
    return variables, decisions


ORPHANED = "its variable was removed"
DANGLES = "would dangle: its cause or effect is not a variable"
SPLIT = "neither the coefficient nor the delay has enough valid votes of its own"
CLOSES_CYCLE = "would close a cycle"


class CycleGuard:
    """Says whether an edge may join an acyclic graph, given all those that may be asked about.

    Any cycle lies within one strongly connected component of all the edges together. Most edges are in none,
    and need no search.
    """

    def __init__(self, present: Collection[Pair], candidates: Iterable[Pair]) -> None:
        components = nx.strongly_connected_components(nx.DiGraph([*present, *candidates]))
        self._component = {name: index for index, names in enumerate(components) for name in names}
        self._inner: nx.DiGraph[str] = nx.DiGraph()
        self._inner.add_nodes_from(self._component)
        self._inner.add_edges_from(pair for pair in present if self._is_inner(*pair))

    def _is_inner(self, cause: str, effect: str) -> bool:
        return self._component[cause] == self._component[effect]

    def admit(self, cause: str, effect: str) -> bool:
        if self._is_inner(cause, effect):
            if nx.has_path(self._inner, effect, cause):
                return False
            self._inner.add_edge(cause, effect)
        return True


def _decision(change: Change, tally: Tally, reason: str) -> Decision:
    cause, effect = tally.pair
    accepted = reason in (CARRIED, ORPHANED)
    decision = Decision(
        change=change, cause=cause, effect=effect, support=tally.support, accepted=accepted, reason=reason
    )
    if tally.invalid:
        decision["invalid"] = tally.invalid
    if "coefficient" in tally.parameters:
        decision["coefficient"] = tally.parameters["coefficient"]
    if "delay" in tally.parameters:
        decision["delay"] = tally.parameters["delay"]
    return decision


def decide_edges(
    tallies: Iterable[Tally],
    base: Mapping[Pair, Edge],
    variables: Collection[str],
    removed_variables: Mapping[str, int],
    quorum: int,
) -> tuple[list[Edge], list[Decision]]:
    """`tallies` are in the order of their names, and `removed_variables` gives each removal's support."""
    edges, decisions = dict(base), []
    by_support = sorted(tallies, key=lambda tally: -tally.support)

    for tally in (tally for tally in by_support if tally.removes):
        reason = OUTVOTED if tally.support < quorum else CARRIED if edges.pop(tally.pair, None) else ABSENT
        decisions.append(_decision("remove-edge", tally, reason))
    for pair in [pair for pair in edges if any(name in removed_variables for name in pair)]:
        del edges[pair]
        support = max(removed_variables.get(name, 0) for name in pair)
        decisions.append(_decision("remove-edge", Tally(pair, True, support, {}, {}), ORPHANED))

    guard = CycleGuard(edges, (tally.pair for tally in by_support if tally.parameters))
    for tally in (tally for tally in by_support if not tally.removes):
        cause, effect = tally.pair
        if not tally.parameters:
            reason = OUTVOTED if tally.support < quorum else SPLIT
        elif cause not in variables or effect not in variables:
            reason = DANGLES
        elif tally.pair not in edges and len(edges) >= MAX_EDGES:
            reason = FULL
        elif tally.pair not in edges and not guard.admit(cause, effect):
            reason = CLOSES_CYCLE
        else:
            reason, numbers = CARRIED, tally.parameters
            edges[tally.pair] = Edge(
                cause=cause,
                effect=effect,
                coefficient=numbers["coefficient"]
                if "coefficient" in numbers
                else base[tally.pair]["coefficient"],
                delay=numbers["delay"] if "delay" in numbers else base[tally.pair]["delay"],
            )
        decisions.append(_decision("change-edge" if tally.pair in base else "add-edge", tally, reason))
    return list(edges.values()), decisions
