"""Which cells share a chart. The last key that varies runs along the axis, the one before it gives the
lines, and each value of the others gets a panel. A variant with a grid of its own stands apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gtpd_lab.report.charts import PALETTE
from gtpd_lab.sweep.cells import VARIANT, Label, describe
from gtpd_lab.sweep.findings import Finding, Findings


@dataclass(frozen=True)
class Panel:
    title: str
    # The key along the axis, and the key that tells the lines apart. Either is empty if there is none.
    across: str
    between: str
    # By line, then by place on the axis.
    lines: dict[Label, dict[Label, Finding]]

    @property
    def places(self) -> list[Label]:
        return list(dict.fromkeys(place for line in self.lines.values() for place in line))


def arrange(findings: Findings) -> list[Panel]:
    apart = {variant.name for variant in findings.sweep.file.variant if variant.grid}
    sections: dict[Label, list[Finding]] = defaultdict(list)
    for finding in findings.cells:
        name = finding.cell.labels.get(VARIANT, "")
        sections[name if name in apart else ""].append(finding)
    return [panel for name, cells in sections.items() for panel in _panels(str(name), cells)]


def _panels(section: str, cells: Sequence[Finding]) -> Iterable[Panel]:
    counts = {key: len({finding.cell.labels[key] for finding in cells}) for key in cells[0].cell.labels}
    varying = [key for key, count in counts.items() if count > 1]
    across = varying.pop() if varying else next(reversed(counts), "")
    # Variants are what a sweep compares, so they are the lines wherever there are colours enough.
    candidates = [VARIANT] * (VARIANT in varying) + varying[::-1]
    between = next((key for key in candidates if counts[key] <= len(PALETTE)), "")
    panels: dict[str, Panel] = {}
    for finding in cells:
        labels = finding.cell.labels
        rest = describe({key: labels[key] for key in varying if key != between})
        title = ": ".join(filter(None, [section, rest]))
        panel = panels.setdefault(title, Panel(title, across, between, {}))
        panel.lines.setdefault(labels.get(between, ""), {})[labels.get(across, "")] = finding
    return panels.values()
