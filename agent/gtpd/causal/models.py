"""Causal models: their validation beyond the schema, canonical form and hash, and conversion to networkx."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from gtpd.causal.documents import (
    DELTA,
    MODEL,
    Delta,
    Document,
    Edge,
    EdgeVote,
    Ends,
    Model,
    Pair,
    Variable,
    parse,
    read_file,
)
from gtpd.errors import InputError


def ends(edge: Ends) -> Pair:
    return edge["cause"], edge["effect"]


def runs_backwards(pair: Pair, variables: Mapping[str, Variable]) -> bool:
    cause, effect = (variables.get(name, {}).get("order") for name in pair)
    return cause is not None and effect is not None and cause > effect


def assemble(variables: Mapping[str, Variable], edges: Iterable[Edge]) -> Model:
    return {"variables": dict(sorted(variables.items())), "edges": sorted(edges, key=ends)}


def check_model(document: Document, source: str | Path = "the model") -> Model:
    try:
        model = parse(MODEL, document)
        _check_graph(model)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return assemble(model["variables"], model["edges"])


def _check_graph(model: Model) -> None:
    graph: nx.DiGraph[str] = nx.DiGraph()
    for index, pair in enumerate(map(ends, model["edges"])):
        for name in pair:
            if name not in model["variables"]:
                raise ValueError(f"edges[{index}]: {name!r} is not a variable; add it to variables")
        if graph.has_edge(*pair):
            raise ValueError(f"edges[{index}]: {' -> '.join(pair)} is given twice; remove one")
        if runs_backwards(pair, model["variables"]):
            raise ValueError(
                f"edges[{index}]: {' -> '.join(pair)} runs back in time; remove it, or fix order"
            )
        graph.add_edge(*pair)
    if not nx.is_directed_acyclic_graph(graph):
        component = next(
            part for part in nx.strongly_connected_components(graph) if graph.subgraph(part).size()
        )
        cause, effect, *_ = nx.find_cycle(graph.subgraph(component), min(component))[0]
        raise ValueError(f"edges: {cause} -> {effect} is part of a cycle; remove an edge of it")


def read_model(path: Path | str) -> Model:
    return check_model(read_file(Path(path)), path)


def digest(checked: Model) -> str:
    return hashlib.sha256(json.dumps(checked, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def model_hash(model: Model) -> str:
    """The same for the same model, however its file is laid out or ordered."""
    return digest(check_model(model))


def to_networkx(model: Model) -> nx.DiGraph[str]:
    """The keys of variables and edges become attributes. `from_networkx` ignores any other attribute."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from((name, dict(variable)) for name, variable in model["variables"].items())
    for edge in model["edges"]:
        graph.add_edge(*ends(edge), coefficient=edge["coefficient"], delay=edge["delay"])
    return graph


def _pick(attributes: Mapping[str, Any], kind: type) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if key in kind.__annotations__}


def _document(graph: nx.DiGraph[str], edge_kind: type) -> dict[str, Any]:
    if not graph.is_directed():
        raise InputError("the graph: its edges have no direction; give a DiGraph")
    return {
        "variables": {name: _pick(attributes, Variable) for name, attributes in graph.nodes(data=True)},
        "edges": [
            _pick(attributes, edge_kind) | {"cause": cause, "effect": effect}
            for cause, effect, attributes in graph.edges(data=True)
        ],
    }


def from_networkx(graph: nx.DiGraph[str]) -> Model:
    return check_model(_document(graph, Edge), "the graph")


def propose(node: str, base: Model, graph: nx.DiGraph[str]) -> Delta:
    """The delta that turns `base` into `graph`, whose edges also need the attribute `evidence`."""
    base, wanted = check_model(base, "the base"), _document(graph, EdgeVote)
    delta = {
        "node": node,
        "base": digest(base),
        "variables": {
            name: variable
            for name, variable in wanted["variables"].items()
            if name not in base["variables"] or base["variables"][name] | variable != base["variables"][name]
        },
        "remove_variables": [name for name in base["variables"] if name not in graph],
        "edges": wanted["edges"],
        "remove_edges": [
            {"cause": cause, "effect": effect}
            for cause, effect in map(ends, base["edges"])
            if not graph.has_edge(cause, effect)
        ],
    }
    try:
        return parse(DELTA, delta)
    except ValueError as error:
        raise InputError(f"the graph: {error}") from None
