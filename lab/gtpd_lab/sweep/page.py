"""Puts the sweep's report together. The template escapes everything but the charts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from markupsafe import Markup

from gtpd_lab.report.charts import PALETTE, Line, Series, chart, interval_chart
from gtpd_lab.report.page import templates
from gtpd_lab.sweep.cells import VARIANT, Label, describe
from gtpd_lab.sweep.findings import (
    HEADINGS,
    LEAD,
    SHARES,
    Finding,
    Findings,
    cautions,
    columns,
    method,
    note,
    setting,
    spell,
)

# A chart takes a tenth of a second to draw, and the CSV files hold everything anyway.
MOST_PANELS = 12
MOST_CURVE_ROWS = 12
MOST_TABLE_ROWS = 1000
TITLES = {
    "accuracy": "Accuracy",
    LEAD: "Lead in accuracy",
    "loss": "Loss",
    "disagreement": "Disagreement",
    "tracking_error": "Tracking error",
}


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
    """Which cells share a chart. The last key that varies runs along the axis, the one before it gives the
    lines, and each value of the others gets a panel. A variant with a grid of its own stands apart."""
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


class Chart(NamedTuple):
    title: str
    svg: Markup


def render(findings: Findings) -> str:
    sweep, panels = findings.sweep, arrange(findings)
    final = [name for name in columns(findings) if name in TITLES]
    groups = (group for panel in panels for group in _curve_groups(panel))
    shown = list(islice(groups, MOST_CURVE_ROWS))
    page = templates().get_template("sweep.html.jinja")
    return page.render(
        title=sweep.file.title or sweep.path.name,
        setting=setting(findings),
        method=method(findings),
        cautions=cautions(findings),
        panels=[
            (panel.title, [_final_chart(panel, name) for name in final]) for panel in panels[:MOST_PANELS]
        ],
        panels_left_out=len(panels[MOST_PANELS:]),
        keys=sweep.keys,
        headings=[HEADINGS[name] for name in columns(findings)],
        rows=[
            (
                [finding.cell.labels.get(key, "") for key in sweep.keys],
                [spell(name, finding.metric(name)) for name in columns(findings)],
                note(finding),
            )
            for finding in findings.cells[:MOST_TABLE_ROWS]
        ],
        rows_left_out=len(findings.cells[MOST_TABLE_ROWS:]),
        curves=[
            (title, [_curve_chart(lines, name) for name in filter(findings.shows, findings.curve_names)])
            for title, lines in shown
        ],
        curves_left_out=sum(1 for _ in groups),
    )


def _name(key: str, label: Label) -> str:
    """A bare number would not say what it is a value of."""
    return label if isinstance(label, str) else f"{key} = {label}"


def _final_chart(panel: Panel, name: str) -> Chart:
    places = panel.places
    series = [
        Series(
            _name(panel.between, label),
            [line[place].metric(name) for place in places],
            [bool(line[place].diverged) for place in places],
            colour,
        )
        for (label, line), colour in zip(panel.lines.items(), PALETTE, strict=False)
    ]
    svg = interval_chart(series, places, panel.across, share=name in SHARES, zero_line=name == LEAD)
    return Chart(TITLES[name], Markup(svg))


def _curve_groups(panel: Panel) -> Iterator[tuple[str, dict[str, Finding]]]:
    """The cells whose curves go in one chart, as the rounds now take the axis."""
    if panel.between:
        for place in panel.places:
            title = ", ".join(filter(None, [panel.title, f"{panel.across} = {place}"]))
            yield title, {_name(panel.between, label): line[place] for label, line in panel.lines.items()}
        return
    cells = [(_name(panel.across, place), finding) for place, finding in panel.lines[""].items()]
    for first in range(0, len(cells), len(PALETTE)):
        yield panel.title, dict(cells[first : first + len(PALETTE)])


def _curve_chart(cells: dict[str, Finding], name: str) -> Chart:
    lines = []
    for (label, finding), colour in zip(cells.items(), PALETTE, strict=False):
        curve = finding.curve(name)
        means = {round: estimate.mean for round, estimate in curve.items()}
        lines.append(Line(label, means, colour, margins=[estimate.margin for estimate in curve.values()]))
    return Chart(TITLES[name], Markup(chart(lines, share=name == "accuracy", log=name != "accuracy")))
