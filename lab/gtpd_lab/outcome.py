"""What a run came to, across its agents. The summary and the report are both drawn from this."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from gtpd.state.history import Record
from gtpd_orchestrator.federation import Federation

Curve = dict[int, float]  # by round
HIGHER_IS_BETTER = ("accuracy", "r2")


@dataclass
class EdgeFate:
    """What honest agents did with some neighbours' frames, summed over rounds."""

    rounds: int = 0
    heard: int = 0
    kept: int = 0
    total_weight: float = 0.0

    def __add__(self, other: "EdgeFate") -> "EdgeFate":
        return EdgeFate(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def kept_share(self) -> float:
        """Of the frames that were heard: an absent attacker has not been beaten."""
        return self.kept / self.heard if self.heard else math.nan

    @property
    def missing_share(self) -> float:
        return 1 - self.heard / self.rounds if self.rounds else math.nan

    @property
    def weight(self) -> float:
        """Kept × clipped, per round."""
        return self.total_weight / self.rounds if self.rounds else math.nan


# By (receiver, sender).
Fates = dict[tuple[int, int], EdgeFate]


def total(fates: Fates, senders: Iterable[int]) -> EdgeFate:
    wanted = set(senders)
    return sum((fate for (_, sender), fate in fates.items() if sender in wanted), EdgeFate())


def mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / len(listed) if listed else math.nan


@dataclass(frozen=True)
class Outcome:
    federation: Federation
    histories: Mapping[int, Sequence[Record]]
    # The honest agents that did not finish, and why.
    unfinished: Mapping[int, str]
    # False for a run of other people's: its "attackers" are then only those whom their neighbours distrusted.
    staged: bool = True

    @cached_property
    def finished(self) -> list[int]:
        return [agent for agent in self.federation.honest if agent in self.figures]

    @cached_property
    def absent(self) -> list[int]:
        """Those of whom no folder was handed in."""
        return [] if self.staged else sorted(self.federation.graph.nodes - self.histories.keys())

    @cached_property
    def figures(self) -> dict[int, dict[str, float]]:
        """What each agent that finished measured at the end. A task may measure anything, or nothing."""
        agents = self.federation.honest if self.staged else sorted(self.histories)
        return {agent: self.histories[agent][-1].metrics for agent in agents if agent not in self.unfinished}

    @cached_property
    def figure_names(self) -> list[str]:
        histories = (self.histories.get(agent) for agent in self.federation.honest)
        return list(dict.fromkeys(name for history in histories if history for name in history[-1].metrics))

    @cached_property
    def headline(self) -> str | None:
        """The figure to show first."""
        return next(filter(self.figure_names.__contains__, [*HIGHER_IS_BETTER, *self.figure_names]), None)

    def measured(self, name: str) -> list[float]:
        """Final, from the honest agents that finished. One that lacks a class has no recall for it."""
        values = (self.figures[agent].get(name, math.nan) for agent in self.finished)
        return [value for value in values if not math.isnan(value)]

    @cached_property
    def whole_run(self) -> Fates:
        return _fates(
            (agent, record) for records in self.by_round.values() for agent, record in records.items()
        )

    @cached_property
    def second_half(self) -> Fates:
        late = (
            records for round, records in self.by_round.items() if round > self.federation.run.rounds // 2
        )
        return _fates(pair for records in late for pair in records.items())

    @cached_property
    def by_round(self) -> dict[int, dict[int, Record]]:
        """The honest agents' records."""
        found: dict[int, dict[int, Record]] = defaultdict(dict)
        for agent in self.federation.honest:
            for record in self.histories.get(agent, ()):
                found[record.round][agent] = record
        return dict(sorted(found.items()))

    def curve(self, figure: Callable[[Sequence[Record]], float]) -> Curve:
        """A figure of all honest agents' records, in each round for which all that still ran have one. An
        agent that jumps records out of step, and a tracking error over only some agents would be wrong."""
        ends = [
            history[-1].round for agent in self.federation.honest if (history := self.histories.get(agent))
        ]
        return {
            round: figure(list(records.values()))
            for round, records in self.by_round.items()
            if len(records) == sum(end >= round for end in ends)
        }

    def weight_curve(self, senders: Iterable[int]) -> Curve:
        wanted = set(senders)
        return {
            round: total(_fates(records.items()), wanted).weight for round, records in self.by_round.items()
        }


def _fates(records: Iterable[tuple[int, Record]]) -> Fates:
    fates: Fates = defaultdict(EdgeFate)
    for agent, record in records:
        for sender, edge in record.edges.items():
            fates[agent, sender] += EdgeFate(record.rounds_run, edge.heard, edge.kept, edge.weight)
    return dict(fates)


def lowest(values: Iterable[float]) -> float:
    return min(values, default=math.nan)


def highest(values: Iterable[float]) -> float:
    return max(values, default=math.nan)


def across(name: str, pick: Callable[[Iterable[float]], float] = mean) -> Callable[[Sequence[Record]], float]:
    """For a curve of one of the task's own figures."""

    def figure(records: Sequence[Record]) -> float:
        values = (record.metrics.get(name, math.nan) for record in records)
        return pick(value for value in values if not math.isnan(value))

    return figure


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
    """One that a site has cut short gives NaN."""
    return np.array(list(zip_longest(*sketches, fillvalue=math.nan)) or [(math.nan,)]).T
