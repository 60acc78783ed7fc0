"""Who talks to whom, and where attackers go so that a run is a fair test: every honest agent keeps an
honest majority among its neighbours, and the honest agents stay connected."""

import math
from collections import Counter
from collections.abc import Iterator, Set
from itertools import combinations
from random import Random

import networkx as nx

from gtpd.errors import InputError
from gtpd.limits import MAX_NEIGHBOURS
from gtpd.roster import tolerated
from gtpd_orchestrator.sections import Network

type Graph = "nx.Graph[int]"
DEFAULT_DEGREE = 8
# How many random graphs are tried for one that is connected and has room for the attackers.
DRAWS = 50


def candidate_graphs(network: Network, random: Random) -> Iterator[Graph]:
    """Connected graphs that fit the description: one, or several if the topology is random."""
    if network.shape not in ("random-regular", "erdos-renyi"):
        yield _checked(_fixed_graph(network))
        return
    size = network.size
    degree = network.degree or min(DEFAULT_DEGREE, size - 1)
    if degree >= size:
        raise InputError(f"network.degree: {size} agents have at most {size - 1} neighbours each; lower it")
    if network.shape == "random-regular" and size * degree % 2:
        raise InputError(f"network.degree: {size} agents cannot all have {degree} neighbours; make one even")
    connected = False
    for _ in range(DRAWS):
        if network.shape == "random-regular":
            graph = _random_regular(degree, size, random)
        else:
            graph = nx.fast_gnp_random_graph(size, degree / (size - 1), seed=random)
        if nx.is_connected(graph):
            connected = True
            yield _checked(graph)
    if not connected:
        raise InputError(f"network.degree: none of {DRAWS} graphs of degree {degree} was connected; raise it")


def metropolis_weight(graph: Graph, one: int, other: int) -> float:
    return 1 / (1 + max(len(graph[one]), len(graph[other])))


def _random_regular(degree: int, size: int, random: Random) -> Graph:
    # Drawing a dense regular graph directly can take for ever; its complement is sparse.
    dense = degree > size // 2
    graph: Graph = nx.random_regular_graph(size - 1 - degree if dense else degree, size, seed=random)
    return nx.complement(graph) if dense else graph


def _fixed_graph(network: Network) -> Graph:
    size = network.size
    if network.edges:
        graph: Graph = nx.empty_graph(size)
        graph.add_edges_from(network.edges)
        if cut_off := sorted(set(graph) - nx.node_connected_component(graph, 0)):
            raise InputError(f"network.edges: no path leads from agent 0 to agent {cut_off[0]}; add an edge")
        return graph
    if network.shape == "ring":
        return nx.Graph(nx.cycle_graph(size))
    if network.shape == "torus":
        rows = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
        if rows == 1:
            raise InputError(f"network.agents: {size} agents cannot fill a torus; use rows × columns, like 9")
        torus = nx.grid_2d_graph(rows, size // rows, periodic=True)
        return nx.Graph(nx.convert_node_labels_to_integers(torus))
    _check_degree(size - 1)
    return nx.Graph(nx.complete_graph(size))


def _checked(graph: Graph) -> Graph:
    _check_degree(max(len(graph[agent]) for agent in graph))
    return graph


def _check_degree(degree: int) -> None:
    if degree > MAX_NEIGHBOURS:
        raise InputError(
            f"network.topology: an agent would have {degree} neighbours, over the limit of {MAX_NEIGHBOURS}; "
            'use a sparser graph, such as "random-regular"'
        )


# Up to this many placements, all are tried; beyond it, a local search takes this many steps.
SEARCH_STEPS = 2000


def outnumbered(graph: Graph, attackers: Set[int], *, own_vote: bool) -> dict[int, int]:
    """The honest agents with more attackers beside them than they tolerate, and by how many. With `own_vote`
    an agent counts itself among the majority, as under gt-pd-c."""
    beside = Counter(agent for attacker in attackers for agent in graph[attacker] if agent not in attackers)
    excess = {agent: n - tolerated(len(graph[agent]) + own_vote) for agent, n in sorted(beside.items())}
    return {agent: over for agent, over in excess.items() if over > 0}


def honest_connected(graph: Graph, attackers: Set[int]) -> bool:
    return nx.is_connected(graph.subgraph(set(graph) - attackers))


def place(graph: Graph, named: Set[int], count: int, random: Random, *, own_vote: bool) -> list[int] | None:
    """`count` more attackers beside those that the user named, or None if no fair placement is found."""
    free = sorted(set(graph) - named)
    random.shuffle(free)
    if math.comb(len(free), count) > SEARCH_STEPS:
        return _search(graph, named, free[:count], free[count:], random, own_vote)
    for chosen in combinations(free, count):
        attackers = {*named, *chosen}
        if not outnumbered(graph, attackers, own_vote=own_vote) and honest_connected(graph, attackers):
            return list(chosen)
    return None


def _search(
    graph: Graph, named: Set[int], chosen: list[int], honest: list[int], random: Random, own_vote: bool
) -> list[int] | None:
    """Swaps an attacker beside an outnumbered agent with an honest one, unless that makes matters worse."""
    excess = outnumbered(graph, {*named, *chosen}, own_vote=own_vote)
    for _ in range(SEARCH_STEPS):
        if not excess and honest_connected(graph, {*named, *chosen}):
            return chosen
        crowd = graph[random.choice(list(excess))] if excess else graph
        one = random.choice([n for n, agent in enumerate(chosen) if agent in crowd] or range(len(chosen)))
        other = random.randrange(len(honest))
        trial = [*chosen[:one], honest[other], *chosen[one + 1 :]]
        trial_excess = outnumbered(graph, {*named, *trial}, own_vote=own_vote)
        if sum(trial_excess.values()) <= sum(excess.values()):
            honest[other], chosen, excess = chosen[one], trial, trial_excess
    return None
