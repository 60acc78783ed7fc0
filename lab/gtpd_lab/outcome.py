"""A run's results across its agents, and summary.json. The report is drawn from the same."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gtpd.errors import GtpdError
from gtpd.files import write_atomically
from gtpd.plugins import short_name
from gtpd.rounds.quorums import Quorums
from gtpd.state.certificate import Certificate, verify_model
from gtpd.state.history import Record
from gtpd.state.status import discounted
from gtpd_orchestrator.federation import Federation

Curve = dict[int, float]  # by round
HIGHER_IS_BETTER = ("accuracy", "r2")


@dataclass
class EdgeStats:
    """What honest agents did with some neighbours' frames, summed over rounds."""

    rounds: int = 0
    heard: int = 0
    kept: int = 0
    total_weight: float = 0.0

    def __add__(self, other: EdgeStats) -> EdgeStats:
        return EdgeStats(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def kept_share(self) -> float:
        """Kept over heard, so that a missing frame does not count as a rejected one."""
        return self.kept / self.heard if self.heard else math.nan

    @property
    def missing_share(self) -> float:
        return 1 - self.heard / self.rounds if self.rounds else math.nan

    @property
    def weight(self) -> float:
        """Kept × clipped, per round."""
        return self.total_weight / self.rounds if self.rounds else math.nan


# By (receiver, sender).
StatsByEdge = dict[tuple[int, int], EdgeStats]


def total(edges: StatsByEdge, senders: Iterable[int]) -> EdgeStats:
    wanted = set(senders)
    return sum((stats for (_, sender), stats in edges.items() if sender in wanted), EdgeStats())


def mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / len(listed) if listed else math.nan


@dataclass(frozen=True)
class Outcome:
    federation: Federation
    histories: Mapping[int, Sequence[Record]]
    # The honest agents that did not finish, and why.
    unfinished: Mapping[int, str]
    # False for results merged from sites' folders: the "attackers" are then the distrusted agents.
    staged: bool = True
    # Verified, and for a model that an agent's history ends with.
    certificate: Certificate | None = None

    @cached_property
    def reporters(self) -> list[int]:
        """The agents whose records are shown."""
        agents = self.federation.honest if self.staged else sorted(self.histories)
        return [agent for agent in agents if self.histories.get(agent)]

    @cached_property
    def holders(self) -> dict[str | None, list[int]]:
        """Those who ran to the last round, by their model's digest. It is None for one that nobody shares."""
        found = defaultdict(list)
        for agent in self.reporters:
            if (last := self.histories[agent][-1]).round >= self.federation.run.rounds:
                found[last.model_digest].append(agent)
        return dict(found)

    @property
    def model_digest(self) -> str | None:
        return next(iter(self.holders)) if len(self.holders) == 1 else None

    @property
    def signers(self) -> list[int]:
        endorsements = self.certificate.endorsements if self.certificate else []
        return sorted(each.signature.agent for each in endorsements)

    @cached_property
    def witnesses(self) -> dict[int, list[int]]:
        """For each member that signed two updates for one round, the agents that say they have proof."""
        found = defaultdict(list)
        for agent in self.reporters:
            for culprit in set(self.histories[agent][-1].out):
                found[culprit].append(agent)
        return dict(sorted(found.items()))

    def bytes_sent(self, agent: int) -> int | None:
        return self.histories[agent][-1].bytes_sent if agent in self.reporters else None

    @cached_property
    def mean_bytes_sent(self) -> int | None:
        """By the honest agents that finished."""
        totals = [sent for agent in self.finished if (sent := self.bytes_sent(agent)) is not None]
        return sum(totals) // len(totals) if totals else None

    @cached_property
    def shares(self) -> dict[int, float]:
        """Under gt-pd-c, each member's agreed share of the weight in the second half. Otherwise empty."""
        half = self.federation.run.rounds // 2
        late = ([r for r in self.histories[agent] if r.round > half] for agent in self.reporters)
        return _median_shares(late)

    @cached_property
    def weights(self) -> dict[int, float]:
        """What each agent's frames counted for in the second half, when they were heard. By medians, so that
        one site cannot mark an agent that others also report on."""
        given, heard = defaultdict(list), defaultdict(list)
        for (_, sender), stats in self.second_half.items():
            if 0 < stats.heard <= stats.rounds:
                given[sender].append(stats.total_weight / stats.heard)
                heard[sender].append(1 - stats.missing_share)
        if self.shares:
            return {agent: self.shares.get(agent, 0.0) / median_high(heard[agent]) for agent in heard}
        return {sender: median_high(listed) for sender, listed in given.items()}

    @cached_property
    def discounted(self) -> list[int]:
        return discounted(self.weights)

    @cached_property
    def finished(self) -> list[int]:
        return [agent for agent in self.federation.honest if agent in self.metrics]

    @cached_property
    def absent(self) -> list[int]:
        """The agents whose folders were not given."""
        return [] if self.staged else sorted(self.federation.graph.nodes - self.histories.keys())

    @cached_property
    def metrics(self) -> dict[int, dict[str, float]]:
        """What each agent that finished measured at the end. A task may measure anything, or nothing."""
        agents = self.federation.honest if self.staged else sorted(self.histories)
        return {agent: self.histories[agent][-1].metrics for agent in agents if agent not in self.unfinished}

    @cached_property
    def metric_names(self) -> list[str]:
        histories = (self.histories.get(agent) for agent in self.federation.honest)
        return list(dict.fromkeys(name for history in histories if history for name in history[-1].metrics))

    @cached_property
    def headline(self) -> str | None:
        """The metric to show first."""
        return next(filter(self.metric_names.__contains__, [*HIGHER_IS_BETTER, *self.metric_names]), None)

    def measured(self, name: str) -> list[float]:
        """Final, from the honest agents that finished. One that lacks a class has no recall for it."""
        values = (self.metrics[agent].get(name, math.nan) for agent in self.finished)
        return [value for value in values if not math.isnan(value)]

    @cached_property
    def whole_run(self) -> StatsByEdge:
        return _edge_stats(
            (agent, record) for records in self.by_round.values() for agent, record in records.items()
        )

    @cached_property
    def second_half(self) -> StatsByEdge:
        late = (
            records for round, records in self.by_round.items() if round > self.federation.run.rounds // 2
        )
        return _edge_stats(pair for records in late for pair in records.items())

    @cached_property
    def by_round(self) -> dict[int, dict[int, Record]]:
        """The honest agents' records."""
        found: dict[int, dict[int, Record]] = defaultdict(dict)
        for agent in self.federation.honest:
            for record in self.histories.get(agent, ()):
                found[record.round][agent] = record
        return dict(sorted(found.items()))

    def curve(self, metric: Callable[[Sequence[Record]], float]) -> Curve:
        """A metric of all honest agents' records, in each round that all running agents recorded. An agent
        that skips rounds records out of step, and a tracking error over only some agents would be wrong."""
        ends = [
            history[-1].round for agent in self.federation.honest if (history := self.histories.get(agent))
        ]
        return {
            round: metric(list(records.values()))
            for round, records in self.by_round.items()
            if len(records) == sum(end >= round for end in ends)
        }

    def weight_curve(self, senders: Iterable[int]) -> Curve:
        wanted = set(senders)
        return {
            round: total(_edge_stats(records.items()), wanted).weight
            for round, records in self.by_round.items()
        }

    @cached_property
    def shares_by_round(self) -> dict[int, dict[int, float]]:
        found = {
            round: _median_shares([record] for record in records.values())
            for round, records in self.by_round.items()
        }
        return {round: shares for round, shares in found.items() if shares}


def _median_shares(accounts: Iterable[Iterable[Record]]) -> dict[int, float]:
    """Over several agents' accounts of the same rounds, which are alike unless one lies or missed some."""
    listed = defaultdict(list)
    for records in accounts:
        sums: dict[int, float] = defaultdict(float)
        for record in records:
            for member, share in record.shares.items():
                sums[member] += share
        whole = sum(sums.values())
        for member, share in sums.items() if 0 < whole < math.inf else ():
            listed[member].append(share / whole)
    return {member: median_high(shares) for member, shares in sorted(listed.items())}


def best_certificate(run: str, models: Iterable[tuple[Path, Sequence[Record]]]) -> Certificate | None:
    """The one with most signatures, among the model folders that verify and fit their agent's history."""
    found = []
    for folder, history in models:
        with suppress(GtpdError):
            certificate = verify_model(folder)
            last = [(run, record.round, record.model_digest) for record in history[-1:]]
            if [(certificate.manifest.run, certificate.manifest.rounds, certificate.model_digest)] == last:
                found.append(certificate)
    return max(found, key=lambda each: len(each.endorsements), default=None)


def _edge_stats(records: Iterable[tuple[int, Record]]) -> StatsByEdge:
    edges: StatsByEdge = defaultdict(EdgeStats)
    for agent, record in records:
        for sender, edge in record.edges.items():
            edges[agent, sender] += EdgeStats(record.rounds_run, edge.heard, edge.kept, edge.weight)
    return dict(edges)


def lowest(values: Iterable[float]) -> float:
    return min(values, default=math.nan)


def highest(values: Iterable[float]) -> float:
    return max(values, default=math.nan)


def across(name: str, pick: Callable[[Iterable[float]], float] = mean) -> Callable[[Sequence[Record]], float]:
    """For a curve of one of the task's own metrics."""

    def metric(records: Sequence[Record]) -> float:
        values = (record.metrics.get(name, math.nan) for record in records)
        return pick(value for value in values if not math.isnan(value))

    return metric


def mean_loss(records: Sequence[Record]) -> float:
    return mean(record.loss for record in records if record.loss is not None)


@np.errstate(invalid="ignore", over="ignore")
def disagreement(records: Sequence[Record]) -> float:
    """The root mean square distance of the models from their mean."""
    return math.sqrt(_stacked(record.decision_sketch for record in records).var(axis=0).sum())


def tracking_error(records: Sequence[Record]) -> float:
    """‖ȳ − ḡ‖: how far the mean tracker is from the mean gradient."""
    return float(np.linalg.norm(_stacked(record.correction_sketch for record in records).mean(axis=0)))


def _stacked(sketches: Iterable[list[float]]) -> NDArray[np.float64]:
    """A sketch that is too short is padded with NaN."""
    return np.array(list(zip_longest(*sketches, fillvalue=math.nan)) or [(math.nan,)]).T


def summarise(outcome: Outcome) -> dict[str, Any]:
    federation, accuracies = outcome.federation, outcome.measured("accuracy")
    sides = {"honest": federation.honest, "byzantine": list(federation.attackers)}
    late = {side: total(outcome.second_half, agents) for side, agents in sides.items()}
    sent: dict[int, EdgeStats] = dict.fromkeys(federation.graph, EdgeStats())
    for (_, sender), stats in outcome.whole_run.items():
        sent[sender] += stats
    signers = outcome.signers
    return {
        "rounds": federation.run.rounds,
        "rule": short_name(federation.run.rule.name),
        "accuracy": {"mean": mean(accuracies), "worst": lowest(accuracies)},
        "metrics": {
            name: {pick.__name__: pick(outcome.measured(name)) for pick in (mean, lowest, highest)}
            for name in outcome.metric_names
        },
        "model_digest": outcome.model_digest,
        "signed_by": signers,
        "liars_withstood": Quorums(len(federation.graph)).withstood(len(signers)) if signers else None,
        "bytes_sent": outcome.mean_bytes_sent,
        "discounted": outcome.discounted,
        "out": list(outcome.witnesses),
        "edges_kept": {side: stats.kept_share for side, stats in late.items()},
        "edge_weight": {side: stats.weight for side, stats in late.items()},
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
                "accuracy": outcome.metrics.get(agent, {}).get("accuracy"),
                "metrics": outcome.metrics.get(agent, {}),
                "share": outcome.shares.get(agent),
                "bytes_sent": outcome.bytes_sent(agent),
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
