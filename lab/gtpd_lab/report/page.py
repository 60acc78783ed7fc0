"""Puts the page together. The template escapes everything but the charts."""

from collections.abc import Callable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gtpd.plugins import short_name
from gtpd.state.history import ALONE, Record
from gtpd_lab.outcome import (
    HIGHER_IS_BETTER,
    Outcome,
    across,
    disagreement,
    highest,
    lowest,
    mean,
    mean_loss,
    total,
    tracking_error,
)
from gtpd_lab.report import sites, words
from gtpd_lab.report.charts import ATTACKER, HONEST, OTHERS, Line, chart
from gtpd_lab.report.graph import draw
from gtpd_lab.summary import summarise


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("gtpd_lab.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = sites.percent
    return environment


def render(outcome: Outcome, others: Sequence[Outcome] = ()) -> str:
    federation = outcome.federation
    page = templates().get_template("run.html.jinja")
    return page.render(
        setting=words.setting(federation),
        staged=outcome.staged,
        absent=outcome.absent,
        headline=words.headline_figures(outcome),
        grids=sites.site_grids(outcome),
        summary=summarise(outcome),
        verdict=words.verdict(outcome),
        who=words.who_attacked(federation),
        relative_weight=words.relative_weight(outcome),
        cautions=[*(federation.warnings() if outcome.staged else ()), *words.cautions(outcome)],
        drawing=draw(outcome),
        charts=[(title, note, Markup(svg)) for title, note, svg in _charts(outcome, others)],
        comparison=words.comparison_rows([outcome, *others]) if others else [],
        sent={agent: total(outcome.second_half, [agent]) for agent in federation.graph},
    )


def _charts(outcome: Outcome, others: Sequence[Outcome]) -> list[tuple[str, str, str]]:
    federation = outcome.federation

    def by_rule(figure: Callable[[Sequence[Record]], float]) -> list[Line]:
        pairs = zip([outcome, *others], [HONEST, *OTHERS], strict=False)
        return [
            Line(short_name(each.federation.run.rule.name), each.curve(figure), colour)
            for each, colour in pairs
        ]

    ours, theirs = ("honest", "attackers") if outcome.staged else ("trusted", "the distrusted")
    weights = [Line(f"from {ours} agents", outcome.weight_curve(federation.honest))]
    if federation.attackers:
        weights.append(Line(f"from {theirs}", outcome.weight_curve(federation.attackers), ATTACKER))
    charts = [
        (
            "Edge weight",
            "Kept × clipped. A stealthy attacker is clipped rather than dropped.",
            chart(weights, share=True),
        ),
        ("Loss", f"The {ours} agents' mean, on their own batches.", chart(by_rule(mean_loss), log=True)),
        (
            "Disagreement",
            f"How far {ours} models are from their mean.",
            chart(by_rule(disagreement), log=True),
        ),
    ]
    # The trackers' errors cancel only over all the agents.
    if not set(outcome.absent).intersection(federation.honest):
        note = f"How far the {ours} trackers' mean is from the {ours} gradient."
        charts.append(("Tracking error", note, chart(by_rule(tracking_error), log=True)))
    if name := outcome.headline:
        picks = {"mean": mean, "worst": lowest}
        if name not in HIGHER_IS_BETTER:
            picks = {"mean": mean, "lowest": lowest, "highest": highest}
        lines = [
            Line(word, outcome.curve(across(name, pick)), dashed=pick is not mean)
            for word, pick in picks.items()
        ]
        if ALONE + name in outcome.figure_names:
            lines.append(Line("mean, alone", outcome.curve(across(ALONE + name)), OTHERS[0]))
        note = f"The {ours} agents', on held-out data."
        if others:
            lines, note = by_rule(across(name, lowest)), "The worst honest agent's, on held-out data."
        title = "Accuracy" if name == "accuracy" else sites.title(name)
        charts.insert(0, (title, note, chart(lines, share=name == "accuracy")))
    return charts
