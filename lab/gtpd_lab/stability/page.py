"""Puts the reports together. The template escapes everything but the charts."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from markupsafe import Markup

from gtpd_lab.report.charts import ATTACKER, HONEST, Series, interval_chart
from gtpd_lab.report.page import templates
from gtpd_lab.results import Row, format_value
from gtpd_lab.stability.problem import Method, Threat

# What was measured, and its bound.
COLOURS = {Threat.BYZANTINE: (ATTACKER, "#f0b3b1"), Threat.POISONING: (HONEST, "#a9c4e4")}
NAMES = {
    Threat.BYZANTINE: "Byzantine",
    Threat.POISONING: "poisoning",
    Method.GD: "GD",
    Method.SGD: "SGD",
    Method.PROJECTED_SGD: "projected SGD",
    "convex": "Convex",
    "strongly-convex": "Strongly convex",
}
# A run that attains its bound may pass it by rounding.
SLACK = 1 + 1e-9


class ChartPair(NamedTuple):
    title: str
    stability: Markup
    gap: Markup


def exceeding(stability: Sequence[Row]) -> list[Row]:
    return [row for row in stability if row["measured"] > row["upper_bound"] * SLACK]


def verdict(stability: Sequence[Row]) -> str:
    """Compares the threats where the theory does: GD on the convex loss, at the largest f."""
    most = max(row["faulty"] for row in stability)
    rows = [row for row in _where(stability, loss="convex", method=Method.GD) if row["faulty"] == most]
    clauses = (
        f"{format_value(row['measured'])} under {NAMES[row['threat']]} attack "
        f"(bound {format_value(row['upper_bound'])})"
        for row in rows
    )
    return (
        f"With {most} of {rows[0]['workers']} workers faulty, one honest sample moves the final loss of "
        f"convex GD by {' and '.join(clauses)}."
    )


def render_study(stability: Sequence[Row], constructions: Sequence[Row], kappa: Sequence[Row]) -> str:
    settings = product(sorted({row["loss"] for row in stability}), Method)
    return _render(
        "stability.html.jinja",
        setting=dict(stability[0])
        | {key: max(row[key] for row in stability) for key in ("convexity", "runs")},
        verdict=verdict(stability),
        total=len(stability),
        exceeding=exceeding(stability),
        panels=[_panel(_where(stability, loss=loss, method=method)) for loss, method in settings],
        constructions=constructions,
        kappa=kappa,
    )


def render_comparison(source: str, rules: Sequence[Row], cautions: Sequence[str]) -> str:
    series = [_series("stability", rules, "measured", "measured_ci95", HONEST)]
    svg = interval_chart(series, [row["rule"] for row in rules], "", share=False, zero_line=False)
    return _render("pairs.html.jinja", source=source, rules=rules, cautions=cautions, chart=Markup(svg))


def _render(template: str, **values: object) -> str:
    environment = templates()
    environment.filters["spell"] = format_value
    return environment.get_template(template).render(names=NAMES, **values)


def _where(rows: Sequence[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def _series(label: str, rows: Sequence[Row], metric: str, margin: str | None, colour: str) -> Series:
    points = [(row[metric], row[margin] if margin else math.nan) for row in rows]
    return Series(label, points, [False] * len(rows), colour)


def _panel(rows: Sequence[Row]) -> ChartPair:
    stability, gap = [], []
    for threat, (strong, pale) in COLOURS.items():
        if own := _where(rows, threat=threat):
            # The bound first, so that a measurement that attains it is drawn on top.
            stability.append(_series(f"{NAMES[threat]} bound", own, "upper_bound", None, pale))
            stability.append(_series(f"{NAMES[threat]} measured", own, "measured", None, strong))
            gap.append(_series(NAMES[threat], own, "gap", "gap_ci95", strong))
    places = sorted({row["faulty"] for row in rows})
    charts = (
        Markup(interval_chart(series, places, "faulty workers", share=False, zero_line=False))
        for series in (stability, gap)
    )
    return ChartPair(f"{NAMES[rows[0]['loss']]}, {NAMES[rows[0]['method']]}", *charts)
