"""Small federations on the built-in digits."""

from pathlib import Path

import torch

from gtpd_lab.simulation.engine import simulate
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import parse_run

EXAMPLES = Path(__file__).parents[2] / "examples"


def federation(*overrides):
    table = {"rounds": 12, "network": {"agents": 7}, "rule": {"step_size": 0.3}}
    return lay_out(parse_run(table, overrides, source="run.toml", folder=EXAMPLES))


def simulated(*overrides):
    return simulate(federation(*overrides), curves=False)


def models(result):
    return torch.stack(list(result.decisions.values()))


def share(result, figure, neighbours):
    """The mean of an edge figure per round, over the honest agents' edges to `neighbours`."""
    records = [record for history in result.histories.values() for record in history]
    edges = [(r, edge) for r in records for other, edge in r.edges.items() if other in neighbours]
    rounds = sum(record.rounds_run for record, _ in edges)
    return sum(getattr(edge, figure) for _, edge in edges) / max(rounds, 1)
