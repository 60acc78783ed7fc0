"""summary.json."""

import json
import math
from pathlib import Path
from typing import Any

from gtpd.files import write_atomically
from gtpd.plugins import short_name
from gtpd_lab.outcome import EdgeFate, Outcome, disagreement, highest, lowest, mean, total, tracking_error


def summarise(outcome: Outcome) -> dict[str, Any]:
    federation, accuracies = outcome.federation, outcome.measured("accuracy")
    sides = {"honest": federation.honest, "byzantine": list(federation.attackers)}
    late = {side: total(outcome.second_half, agents) for side, agents in sides.items()}
    sent: dict[int, EdgeFate] = dict.fromkeys(federation.graph, EdgeFate())
    for (_, sender), fate in outcome.whole_run.items():
        sent[sender] += fate
    return {
        "rounds": federation.run.rounds,
        "rule": short_name(federation.run.rule.name),
        "accuracy": {"mean": mean(accuracies), "worst": lowest(accuracies)},
        "metrics": {
            name: {pick.__name__: pick(outcome.measured(name)) for pick in (mean, lowest, highest)}
            for name in outcome.figure_names
        },
        "edges_kept": {side: fate.kept_share for side, fate in late.items()},
        "edge_weight": {side: fate.weight for side, fate in late.items()},
        "frames_missing": {
            side: total(outcome.whole_run, agents).missing_share for side, agents in sides.items()
        },
        "disagreement": _last(outcome.curve(disagreement)),
        "tracking_error": _last(outcome.curve(tracking_error)),
        **_speeds(outcome),
        "byzantine": sides["byzantine"],
        "unfinished": sorted(outcome.unfinished),
        "agents": [
            {
                "index": agent,
                "name": federation.run.network.name(agent),
                "attack": short_name(federation.attackers[agent].attack)
                if agent in federation.attackers
                else None,
                "accuracy": outcome.figures.get(agent, {}).get("accuracy"),
                "metrics": outcome.figures.get(agent, {}),
                "rounds_run": sum(record.rounds_run for record in outcome.histories.get(agent, ())),
                "frames_missing": sent[agent].missing_share,
                "unfinished": outcome.unfinished.get(agent),
            }
            for agent in sorted(federation.graph)
        ],
    }


def write_summary(path: Path, summary: dict[str, Any]) -> None:
    # JSON has no NaN and no infinity.
    finite = json.loads(json.dumps(summary), parse_constant=lambda _: None)
    write_atomically(path, json.dumps(finite, indent=2) + "\n")


def _last(curve: dict[int, float]) -> float:
    return curve[max(curve)] if curve else math.nan


def _speeds(outcome: Outcome) -> dict[str, float]:
    rates, costs = [], []
    for agent, history in outcome.histories.items():
        if rounds := sum(record.pace.rounds for record in history):
            costs.append(sum(record.pace.cpu_seconds for record in history) / rounds)
            if agent in outcome.finished and (seconds := sum(record.pace.seconds for record in history)):
                rates.append(rounds / seconds)
    return {"rounds_per_second": mean(rates), "cpu_seconds_per_round": sum(costs) if costs else math.nan}
