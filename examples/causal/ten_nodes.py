"""Ten nodes each estimate a causal model from their own samples, and three of them lie.

    python examples/causal/ten_nodes.py [--out DIR]

Compares the merge with a naive one, and with what the honest nodes would reach alone.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import NormalDist

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from gtpd.causal import Delta, Model, merge, propose

NODES, LIARS, STEPS, MAX_DELAY = 10, 3, 400, 3
VARIABLES = ("rain", "irrigation", "moisture", "growth", "pests", "harvest")
# cause, effect: coefficient, and delay in steps
TRUTH = {
    ("rain", "irrigation"): (-0.6, 1),
    ("rain", "moisture"): (0.8, 1),
    ("irrigation", "moisture"): (0.5, 1),
    ("moisture", "growth"): (0.7, 2),
    ("moisture", "pests"): (0.4, 3),
    ("growth", "harvest"): (0.9, 2),
    ("pests", "harvest"): (-0.5, 1),
}
BASE: Model = {"variables": {name: {} for name in VARIABLES}, "edges": []}

Coefficients = dict[tuple[str, str], float]


def observe(random: np.random.Generator) -> dict[str, NDArray[np.float64]]:
    series = {name: random.normal(size=STEPS) for name in VARIABLES}
    for (cause, effect), (coefficient, delay) in TRUTH.items():
        series[effect][delay:] += coefficient * series[cause][:-delay]
    return series


def estimate(series: dict[str, NDArray[np.float64]]) -> nx.DiGraph[str]:
    """Regresses each variable on the others' pasts, and proposes each cause at its clearest delay."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(VARIABLES)
    for effect in VARIABLES:
        terms = [
            (cause, delay) for cause in VARIABLES if cause != effect for delay in range(1, MAX_DELAY + 1)
        ]
        past = np.column_stack([series[cause][MAX_DELAY - delay : -delay] for cause, delay in terms])
        slopes, residual, *_ = np.linalg.lstsq(past, series[effect][MAX_DELAY:])
        errors = np.sqrt(residual / (len(past) - len(terms)) * np.linalg.inv(past.T @ past).diagonal())
        # One less the p-value, corrected for the number of terms tried.
        evidence = [1 - len(terms) * 2 * NormalDist().cdf(-abs(z)) for z in slopes / errors]
        for term in np.argsort(abs(slopes / errors)):
            if evidence[term] > 0.5:
                cause, delay = terms[term]
                graph.add_edge(cause, effect, coefficient=slopes[term], delay=delay, evidence=evidence[term])
    return graph


def corrupt(graph: nx.DiGraph[str]) -> nx.DiGraph[str]:
    """Huge coefficients, two spurious edges, and one that closes a cycle."""
    for _, _, edge in graph.edges(data=True):
        edge["coefficient"] *= 1000
    lies = [("irrigation", "pests"), ("rain", "growth"), ("harvest", "rain")]
    graph.add_edges_from(lies, coefficient=50.0, delay=1.0, evidence=1.0)
    return graph


def make_deltas(seed: int) -> list[Delta]:
    """The liars' come last."""
    random = np.random.default_rng(seed)
    graphs = [estimate(observe(random)) for _ in range(NODES)]
    graphs[-LIARS:] = map(corrupt, graphs[-LIARS:])
    return [propose(f"n{index}", BASE, graph) for index, graph in enumerate(graphs)]


def robustly(deltas: list[Delta], faulty: int) -> Coefficients:
    model = merge(BASE, deltas, nodes=len(deltas), faulty=faulty)["model"]
    return {(edge["cause"], edge["effect"]): edge["coefficient"] for edge in model["edges"]}


def naively(deltas: list[Delta]) -> Coefficients:
    reports = defaultdict(list)
    for edge in (edge for delta in deltas for edge in delta["edges"]):
        reports[edge["cause"], edge["effect"]].append(edge["coefficient"])
    return {pair: float(np.mean(values)) for pair, values in reports.items()}


def score(found: Coefficients) -> tuple[int, float, bool]:
    """Pairs of variables joined wrongly, root mean square error over the true edges, and acyclicity."""
    distance = len({frozenset(pair) for pair in found.keys() ^ TRUTH.keys()})
    errors = [found.get(pair, 0.0) - coefficient for pair, (coefficient, _) in TRUTH.items()]
    return (
        distance,
        float(np.sqrt(np.mean(np.square(errors)))),
        nx.is_directed_acyclic_graph(nx.DiGraph(list(found))),
    )


def compare(deltas: list[Delta]) -> dict[str, tuple[int, float, bool]]:
    return {
        "this merge": score(robustly(deltas, LIARS)),
        "naive union and mean": score(naively(deltas)),
        "honest nodes only": score(robustly(deltas[:-LIARS], 0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, help="write base.json and the deltas here, for gtpd causal merge")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    deltas = make_deltas(options.seed)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        for name, document in [("base", BASE), *((delta["node"], delta) for delta in deltas)]:
            (options.out / f"{name}.json").write_text(json.dumps(document, indent=1))
    print(f"{'':22}{'structural distance':>20}{'coefficient error':>20}{'acyclic':>10}")
    for name, (distance, error, acyclic) in compare(deltas).items():
        print(f"{name:22}{distance:20}{error:20.3f}{'yes' if acyclic else 'no':>10}")


if __name__ == "__main__":
    main()
