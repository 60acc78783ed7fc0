"""Puts the sweep's report together. The template escapes everything but the charts."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from markupsafe import Markup

from gtpd_lab.report.charts import PALETTE, Line, Series, chart, interval_chart
from gtpd_lab.report.page import templates
from gtpd_lab.sweep import words
from gtpd_lab.sweep.cells import Label
from gtpd_lab.sweep.findings import LEAD, Finding, Findings
from gtpd_lab.sweep.panels import Panel, arrange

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


class Chart(NamedTuple):
    title: str
    svg: Markup


def render(findings: Findings) -> str:
    sweep, panels = findings.sweep, arrange(findings)
    final = [name for name in words.columns(findings) if name in TITLES]
    groups = (group for panel in panels for group in _curve_groups(panel))
    shown = list(islice(groups, MOST_CURVE_ROWS))
    page = templates().get_template("sweep.html.jinja")
    return page.render(
        title=sweep.file.title or sweep.path.name,
        setting=words.setting(findings),
        method=words.method(findings),
        cautions=words.cautions(findings),
        panels=[
            (panel.title, [_final_chart(panel, name) for name in final]) for panel in panels[:MOST_PANELS]
        ],
        panels_left_out=len(panels[MOST_PANELS:]),
        keys=sweep.keys,
        headings=[words.HEADINGS[name] for name in words.columns(findings)],
        rows=[
            (
                [finding.cell.labels.get(key, "") for key in sweep.keys],
                [words.spell(name, finding.figure(name)) for name in words.columns(findings)],
                words.note(finding),
            )
            for finding in findings.cells[:MOST_TABLE_ROWS]
        ],
        rows_left_out=len(findings.cells[MOST_TABLE_ROWS:]),
        curves=[
            (title, [_curve_chart(lines, name) for name in findings.curve_names]) for title, lines in shown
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
            [line[place].figure(name) for place in places],
            [bool(line[place].diverged) for place in places],
            colour,
        )
        for (label, line), colour in zip(panel.lines.items(), PALETTE, strict=False)
    ]
    svg = interval_chart(series, places, panel.across, share=name in words.SHARES, zero_line=name == LEAD)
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
