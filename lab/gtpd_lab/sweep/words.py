"""A sweep in words and a table, for the terminal and the report alike."""

import math

from gtpd_lab.report.words import NAMES_LISTED
from gtpd_lab.sweep.cells import describe
from gtpd_lab.sweep.findings import CONFIDENCE, LEAD, Estimate, Finding, Findings

# The topologies that take a degree.
DRAWN = ("random-regular", "erdos-renyi")
# In percent, or in points of it.
SHARES = ("accuracy", "worst_accuracy", "honest_edges_kept", "byzantine_edges_kept", LEAD)
HEADINGS = {
    "accuracy": "accuracy, %",
    LEAD: "lead, points",
    "worst_accuracy": "worst agent, %",
    "disagreement": "disagreement",
    "tracking_error": "tracking error",
    "honest_edges_kept": "honest edges kept, %",
    "byzantine_edges_kept": "attackers' edges kept, %",
}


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
    return [name for name in HEADINGS if name != LEAD or findings.sweep.file.versus]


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
            f"degree {run.network.degree}" if run.network.degree and run.network.shape in DRAWN else "",
            f"step size {run.rule.step_size:g}",
            f"{run.rounds} rounds",
        )
        for run in (finding.cell.runs[0] for finding in findings.cells)
    ]
    return [parts[0] for parts in zip(*descriptions, strict=True) if parts[0] and len(set(parts)) == 1]


def cautions(findings: Findings) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    if diverged := sum(finding.diverged for finding in findings.cells):
        found.append(f"{diverged} of the runs diverged; each counts with the figures of its last round")
    if failed := sum(finding.failed for finding in findings.cells):
        found.append(f"{failed} of the runs failed, and the means leave them out")
    unfair = [
        f"{describe(finding.cell.labels | {'seed': seed})}: {warning}"
        for finding in findings.cells
        for seed, trial in finding.trials.items()
        for warning in trial.warnings
    ]
    more = [f"{len(unfair) - NAMES_LISTED} more warnings like these"] if len(unfair) > NAMES_LISTED else []
    return [*found, *unfair[:NAMES_LISTED], *more]
