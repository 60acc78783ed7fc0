"""A sweep's results: each cell's metrics as means over its seeds, in words and as rows for CSV files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from gtpd_lab.experiments import CONFIDENCE, Estimate, estimate
from gtpd_lab.report.formats import NAMES_LISTED
from gtpd_lab.sweep.cells import Cell, Sweep, describe
from gtpd_lab.sweep.trial import Trial

LEAD = "accuracy_lead"
# The topologies that take a degree.
RANDOM_TOPOLOGIES = ("random-regular", "erdos-renyi")
# In percent, or in points of it.
EDGES_KEPT = ("honest_edges_kept", "byzantine_edges_kept")
EDGE_WEIGHTS = ("honest_edge_weight", "byzantine_edge_weight")
SHARES = ("accuracy", "worst_accuracy", *EDGES_KEPT, *EDGE_WEIGHTS, LEAD)
HEADINGS = {
    "accuracy": "accuracy, %",
    LEAD: "lead, points",
    "worst_accuracy": "worst agent, %",
    "disagreement": "disagreement",
    "tracking_error": "tracking error",
    "honest_edges_kept": "honest edges kept, %",
    "byzantine_edges_kept": "attackers' edges kept, %",
    "honest_edge_weight": "honest weight, %",
    "byzantine_edge_weight": "attackers' weight, %",
}


@dataclass(frozen=True, eq=False)
class Finding:
    cell: Cell
    # By seed. A run that failed is absent.
    trials: dict[int, Trial]
    # The trials of the cell that it is compared with.
    baseline: dict[int, Trial]

    @property
    def diverged(self) -> int:
        return sum(trial.diverged is not None for trial in self.trials.values())

    @property
    def failed(self) -> int:
        return len(self.cell.runs) - len(self.trials)

    def metric(self, name: str) -> Estimate:
        if name == LEAD:
            # Paired, since one seed gives both cells the same graph, shards and batches.
            return estimate(
                trial.metrics["accuracy"] - self.baseline[seed].metrics["accuracy"]
                for seed, trial in self.trials.items()
                if seed in self.baseline
            )
        return estimate(trial.metrics[name] for trial in self.trials.values())

    def curve(self, name: str) -> dict[int, Estimate]:
        """It ends where the first seed diverged."""
        curves = [trial.curves[name] for trial in self.trials.values()]
        rounds = sorted(set.intersection(*map(set, curves))) if curves else []
        return {round: estimate(curve[round] for curve in curves) for round in rounds}


@dataclass(frozen=True)
class Findings:
    sweep: Sweep
    cells: list[Finding]

    @classmethod
    def from_trials(cls, sweep: Sweep, trials: Sequence[Sequence[Trial | None]]) -> Self:
        """`trials` has an entry for each run of each cell."""
        by_labels = {
            repr(cell.labels): {run.seed: trial for run, trial in zip(cell.runs, row, strict=True) if trial}
            for cell, row in zip(sweep.cells, trials, strict=True)
        }
        cells = [
            Finding(cell, by_labels[repr(cell.labels)], by_labels.get(repr(sweep.baseline_labels(cell)), {}))
            for cell in sweep.cells
        ]
        return cls(sweep, cells)

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for finding in self.cells for trial in finding.trials.values()]

    @property
    def metric_names(self) -> list[str]:
        return list(self.trials[0].metrics) if self.trials else []

    @property
    def curve_names(self) -> list[str]:
        return list(self.trials[0].curves) if self.trials else []

    def shows(self, name: str) -> bool:
        """Whether a metric says anything about these runs. The CSV files have them all."""
        consensus = [run.rule.is_consensus for finding in self.cells for run in finding.cell.runs]
        if name in ("disagreement", "tracking_error"):
            return not all(consensus)
        if name in EDGES_KEPT:
            return not any(consensus)
        if name in EDGE_WEIGHTS:
            return any(consensus)
        return name != LEAD or bool(self.sweep.file.versus)


def spell(name: str, estimate: Estimate) -> str:
    if math.isnan(estimate.mean):
        return "" if name == LEAD else "n/a"
    # Rounded to two digits and then written again, as 300 reads better than 3e+02.
    mean, margin = (f"{100 * x:z.1f}" if name in SHARES else f"{float(f'{x:.2g}'):g}" for x in estimate)
    sign = "+" if name == LEAD and float(mean) > 0 else ""
    return sign + (mean if math.isnan(estimate.margin) else f"{mean} ± {margin}")


def note(finding: Finding) -> str:
    counts = {"diverged": finding.diverged, "failed": finding.failed}
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def columns(findings: Findings) -> list[str]:
    return [name for name in HEADINGS if findings.shows(name)]


def method(findings: Findings) -> str:
    seeds, versus = len(findings.cells[0].cell.runs), findings.sweep.file.versus
    sentence = (
        f"Means of {seeds} seeds ± their {CONFIDENCE:.0%} confidence intervals."
        if seeds > 1
        else "One seed, so there are no confidence intervals; seeds = 5 gives them."
    )
    return sentence + (f" The lead is in accuracy over {versus}, paired by seed." if versus else "")


def setting(findings: Findings) -> list[str]:
    """What all the cells have in common."""
    descriptions = [
        (
            run.rule.name,
            run.task.title,
            run.task.model,
            f"{run.task.loss} loss",
            f"{run.task.split} split" + f" ({run.task.concentration:g})" * (run.task.split == "dirichlet")
            if run.task.is_split
            else "",
            f"{run.network.size} agents",
            f"{sum(group.size for group in run.byzantine)} Byzantine",
            ", ".join(group.attack for group in run.byzantine),
            f"{run.network.shape} graph",
            f"degree {run.network.degree}"
            if run.network.degree and run.network.shape in RANDOM_TOPOLOGIES
            else "",
            f"step size {run.rule.step_size:g}",
            f"{run.rounds} rounds",
        )
        for run in (finding.cell.runs[0] for finding in findings.cells)
    ]
    return [parts[0] for parts in zip(*descriptions, strict=True) if parts[0] and len(set(parts)) == 1]


def cautions(findings: Findings) -> list[str]:
    """What a reader must know before trusting the metrics."""
    found = []
    if diverged := sum(finding.diverged for finding in findings.cells):
        found.append(f"{diverged} of the runs diverged; each counts with the figures of its last round")
    if failed := sum(finding.failed for finding in findings.cells):
        found.append(f"{failed} of the runs failed, and the means leave them out")
    defaults = {run.rule.name for each in findings.cells for run in each.cell.runs if not run.names_rule}
    if len(defaults) > 1:
        found.append(
            f"these runs name no rule, so the graph chose between {' and '.join(sorted(defaults))}; set "
            "rule.name to compare graphs under one"
        )
    warnings = [
        f"{describe(finding.cell.labels | {'seed': seed})}: {warning}"
        for finding in findings.cells
        for seed, trial in finding.trials.items()
        for warning in trial.warnings
    ]
    more = (
        [f"{len(warnings) - NAMES_LISTED} more warnings like these"] if len(warnings) > NAMES_LISTED else []
    )
    return [*found, *warnings[:NAMES_LISTED], *more]


def run_rows(findings: Findings) -> Iterator[list[object]]:
    keys, names = findings.sweep.keys, findings.metric_names
    yield [*keys, "seed", "status", "diverged_round", *names]
    for finding in findings.cells:
        for run in finding.cell.runs:
            start = [*map(finding.cell.labels.get, keys), run.seed]
            if trial := finding.trials.get(run.seed):
                status = "diverged" if trial.diverged else "finished"
                yield [*start, status, trial.diverged, *map(trial.metrics.get, names)]
            else:
                yield [*start, "failed", None, *(None for _ in names)]


def cell_rows(findings: Findings) -> Iterator[list[object]]:
    keys, names = findings.sweep.keys, findings.metric_names
    if findings.sweep.file.versus:
        names = [*names[:1], LEAD, *names[1:]]
    yield [*keys, "seeds", "diverged", "failed", *(name + end for name in names for end in ("", "_ci95"))]
    for finding in findings.cells:
        counts = len(finding.cell.runs), finding.diverged, finding.failed
        estimates = (number for name in names for number in finding.metric(name))
        yield [*map(finding.cell.labels.get, keys), *counts, *estimates]


def round_rows(findings: Findings) -> Iterator[list[object]]:
    keys, names = findings.sweep.keys, findings.curve_names
    yield [*keys, "seed", "round", *names]
    for finding in findings.cells:
        for seed, trial in finding.trials.items():
            for round in trial.curves["loss"]:
                values = (trial.curves[name].get(round) for name in names)
                yield [*map(finding.cell.labels.get, keys), seed, round, *values]
