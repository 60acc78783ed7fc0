"""The merge: a supermajority for structure, and the trimmed mean for parameters."""

import math
from collections.abc import Collection, Iterable

from gtpd.causal.ballots import Received, VotingParameters, collect, tally_edges
from gtpd.causal.decisions import decide_edges, decide_variables
from gtpd.causal.documents import MAX_NODES, Document, Merged, normalise
from gtpd.causal.models import assemble, check_model, digest, ends
from gtpd.errors import InputError

DEFAULT_THRESHOLD = 0.5


def voting_parameters(nodes: int, faulty: int, threshold: float) -> VotingParameters:
    if not 1 <= nodes <= MAX_NODES:
        raise InputError(f"--nodes {nodes}: give the federation's size, from 1 to {MAX_NODES}")
    if not 0 <= 2 * faulty < nodes:
        raise InputError(
            f"--faulty {faulty}: fewer than half of {nodes} nodes may lie; give 0 to {(nodes - 1) // 2}"
        )
    if not math.isfinite(threshold):
        raise InputError(f"--threshold {threshold}: give a finite number")
    # 2f + 1 leaves an honest value after trimming; above two thirds, any two quorums share a third.
    return VotingParameters(faulty, max(2 * faulty + 1, 2 * nodes // 3 + 1), threshold)


def merge(
    base: Document,
    deltas: Iterable[Document | Received],
    *,
    nodes: int,
    faulty: int,
    threshold: float = DEFAULT_THRESHOLD,
    members: Collection[str] | None = None,
) -> Merged:
    """Merges `deltas` into `base`, in a federation of `nodes` of which at most `faulty` lie.

    A document is a dictionary or its JSON. A delta that is broken, or from outside `members`, abstains. A
    broken base, or more voters than `nodes`, raises InputError.
    """
    voting = voting_parameters(nodes, faulty, threshold)
    members = None if members is None else set(map(normalise, members))
    if members is not None and len(members) != nodes:
        raise InputError(f"--members names {len(members)} nodes, but --nodes is {nodes}; list them all")
    model = check_model(base, "the base")
    base_hash = digest(model)
    poll = collect(deltas, base_hash, nodes, members)

    variables, on_variables = decide_variables(poll.ballots.values(), model["variables"], voting.quorum)
    removed = {
        decision["variable"]: decision["support"]
        for decision in on_variables
        if decision["accepted"] and decision["change"] == "remove-variable"
    }
    existing = {ends(edge): edge for edge in model["edges"]}
    tallies = tally_edges(poll, existing, model["variables"] | variables, voting)
    edges, on_edges = decide_edges(tallies, existing, variables, removed, voting.quorum)

    merged = assemble(variables, edges)
    return Merged(
        model=merged,
        hash=digest(merged),
        base=base_hash,
        nodes=nodes,
        faulty=faulty,
        quorum=voting.quorum,
        threshold=threshold,
        voters=sorted(poll.ballots),
        abstentions=poll.abstentions,
        warnings=_warnings(nodes, len(poll.ballots), voting),
        decisions=on_variables + on_edges,
    )


def _warnings(nodes: int, voters: int, voting: VotingParameters) -> list[str]:
    warnings = []
    if nodes - voting.faulty < voting.quorum:
        warnings.append(
            f"liars can block a change that all honest nodes want: it needs {voting.quorum} votes and only "
            f"{nodes - voting.faulty} may be honest; that ends at {3 * voting.faulty + 1} nodes"
        )
    if voters < voting.quorum:
        warnings.append(
            f"only {voters} of {nodes} nodes voted, so nothing can reach the quorum of {voting.quorum}"
        )
    return warnings
