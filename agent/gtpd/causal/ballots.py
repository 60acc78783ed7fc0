"""From the deltas received to at most one ballot a node, and from the ballots to a tally for each edge."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gtpd.aggregators import trimmed_mean
from gtpd.causal.documents import DELTA, Abstention, Delta, Document, Pair, Variable, normalise, parse
from gtpd.causal.models import runs_backwards
from gtpd.errors import InputError

PARAMETERS = ("coefficient", "delay")
# One row a vote, in arrays: there may be millions. A parameter that was not given holds 0.
EDGE_VOTE = np.dtype(
    [("edge", "i8"), ("removes", "?"), ("given", "?", 2), ("values", "f8", 2), ("evidence", "f8")]
)
_ENDS = itemgetter("cause", "effect")


class Received(NamedTuple):
    """A delta, and what is known of where it came from."""

    delta: Document
    source: str | None = None  # for messages
    sender: str | None = None  # an authenticated name, which replaces the one that the delta claims


@dataclass(frozen=True)
class Ballot:
    variables: dict[str, Variable]
    removed_variables: frozenset[str]
    edges: NDArray[np.void]  # of EDGE_VOTE, by edge and without repeats

    def same_as(self, other: Ballot) -> bool:
        ours, theirs = ((b.variables, b.removed_variables, b.edges.tobytes()) for b in (self, other))
        return ours == theirs


@dataclass
class Poll:
    ballots: dict[str, Ballot] = field(default_factory=dict)
    abstentions: list[Abstention] = field(default_factory=list)
    # Each edge that any delta named, numbered as first seen.
    edge_numbers: dict[Pair, int] = field(default_factory=lambda: defaultdict(count().__next__))


def _ballot(delta: Delta, edge_numbers: dict[Pair, int]) -> Ballot:
    proposed, removed = delta.get("edges", []), delta.get("remove_edges", [])
    votes = np.zeros(len(proposed) + len(removed), EDGE_VOTE)
    votes["edge"] = [edge_numbers[pair] for pair in map(_ENDS, [*proposed, *removed])]
    votes["removes"][len(proposed) :] = True
    proposals = votes[: len(proposed)]
    proposals["evidence"] = [vote["evidence"] for vote in proposed]
    for column, parameter in enumerate(PARAMETERS):
        proposals["given"][:, column] = [parameter in vote for vote in proposed]
        proposals["values"][:, column] = [vote.get(parameter, 0.0) for vote in proposed]
    # Compared as bytes, so that NaN equals NaN. Adding 0 makes −0 the same as 0.
    votes["values"] += 0.0
    distinct = np.unique(votes.view(f"V{EDGE_VOTE.itemsize}")).view(EDGE_VOTE)
    return Ballot(delta.get("variables", {}), frozenset(delta.get("remove_variables", ())), distinct)


def collect(
    deltas: Iterable[Document | Received], base_hash: str, nodes: int, members: Collection[str] | None
) -> Poll:
    """Reads one delta at a time, so that only the votes stay in memory."""
    poll = Poll()
    sources: dict[str, list[str | None]] = defaultdict(list)
    equivocators = set()
    for item in deltas:
        document, source, node = item if isinstance(item, Received) else Received(item)
        try:
            delta = parse(DELTA, document)
            node = normalise(node or delta["node"])
            if members is not None and node not in members:
                raise ValueError("this node is not a member")
            if delta.get("base", base_hash) != base_hash:
                raise ValueError(f"made for another base, {delta['base']}")
        except ValueError as error:
            poll.abstentions.append({"source": source, "node": node, "reason": str(error)})
            continue
        ballot = _ballot(delta, poll.edge_numbers)
        sources[node].append(source)
        if not poll.ballots.setdefault(node, ballot).same_as(ballot):
            equivocators.add(node)
        if len(sources) > nodes:
            raise InputError(
                f"the deltas name more than {nodes} nodes; give the federation's whole size as --nodes, "
                "or list its nodes in --members so that the others abstain"
            )
    for node in equivocators:
        del poll.ballots[node]
        reason = "this node sent different deltas, which cancel its vote"
        poll.abstentions += [{"source": source, "node": node, "reason": reason} for source in sources[node]]
    poll.abstentions.sort(key=repr)
    return poll


CONTRADICTED = "contradicted in the same delta"


class VotingParameters(NamedTuple):
    faulty: int
    quorum: int
    threshold: float


class Tally(NamedTuple):
    pair: Pair
    removes: bool
    support: int
    invalid: dict[str, int]
    parameters: dict[str, float]  # those that a quorum reported


def _trimmed_means(
    edges: NDArray[np.int_], values: NDArray[np.float64], voting: VotingParameters
) -> dict[int, float]:
    """For each edge with a quorum of values. The edges with k values each are one (k, edges) aggregation."""
    reports = np.bincount(edges)
    starts = reports.cumsum() - reports
    values = values[edges.argsort()]
    means: dict[int, float] = {}
    for k in np.unique(reports[reports >= voting.quorum]):
        (alike,) = (reports == k).nonzero()
        columns = values[starts[alike] + np.arange(k)[:, None]]
        means.update(zip(alike.tolist(), trimmed_mean(columns, voting.faulty).tolist(), strict=True))
    return means


def _repeated(edges: NDArray[np.int_]) -> NDArray[np.bool_]:
    _, places, counts = np.unique(edges, return_inverse=True, return_counts=True)
    return counts[places] > 1


def tally_edges(
    poll: Poll, existing: Collection[Pair], variables: Mapping[str, Variable], voting: VotingParameters
) -> Iterator[Tally]:
    """One tally for each proposal to set or to remove an edge, in the order of the edges' names."""
    if not poll.ballots:
        return
    pairs = sorted(poll.edge_numbers)
    votes = np.concatenate([ballot.edges for ballot in poll.ballots.values()], dtype=EDGE_VOTE)
    # Numbered by name from here on, so that nothing depends on which delta came first.
    edges = np.argsort([poll.edge_numbers[pair] for pair in pairs])[votes["edge"]]
    sets, given, values, evidence = ~votes["removes"], votes["given"], votes["values"], votes["evidence"]
    needed = np.array([1 if pair in existing else len(PARAMETERS) for pair in pairs])
    backwards = np.array([runs_backwards(pair, variables) for pair in pairs], bool)
    faults = {
        CONTRADICTED: np.concatenate([_repeated(ballot.edges["edge"]) for ballot in poll.ballots.values()]),
        "a number is not finite": ~(np.isfinite(values).all(axis=1) & np.isfinite(evidence)),
        "the coefficient or delay is missing": sets & (given.sum(axis=1) < needed[edges]),
        "the delay is negative": values[:, PARAMETERS.index("delay")] < 0,
        "the evidence is below the threshold": sets & (evidence < voting.threshold),
        "against the temporal order": sets & backwards[edges],
    }
    # Each vote's first fault, counted from 1, or 0 if it is valid.
    outcomes = np.select(list(faults.values()), list(range(1, len(faults) + 1)))
    proposals, places = np.unique(2 * edges + votes["removes"], return_inverse=True)
    counts = np.zeros((len(proposals), len(faults) + 1), int)
    np.add.at(counts, (places, outcomes), 1)

    reported = given & (outcomes == 0)[:, None]
    means = {
        parameter: _trimmed_means(edges[reported[:, column]], values[reported[:, column], column], voting)
        for column, parameter in enumerate(PARAMETERS)
    }
    for proposal, (support, *refused) in zip(proposals.tolist(), counts.tolist(), strict=True):
        edge, removes = divmod(proposal, 2)
        invalid = {fault: times for fault, times in zip(faults, refused, strict=True) if times}
        parameters = {name: mean[edge] for name, mean in means.items() if edge in mean and not removes}
        yield Tally(pairs[edge], bool(removes), support, invalid, parameters)
