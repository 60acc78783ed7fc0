"""A run's report: its graph and its charts. The template escapes everything but the charts."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gtpd.plugins import short_name
from gtpd.state.history import ALONE, Record
from gtpd_lab.outcome import (
    HIGHER_IS_BETTER,
    Curve,
    EdgeStats,
    Outcome,
    across,
    disagreement,
    highest,
    lowest,
    mean,
    mean_loss,
    summarise,
    total,
    tracking_error,
)
from gtpd_lab.report import formats, words
from gtpd_lab.report.charts import ATTACKER, HONEST, OTHERS, Line, chart
from gtpd_lab.report.ending import model_sentences

RADIUS = 165
LABEL_LENGTH = 13
# More agents than this leave no room for names.
MOST_LABELS = 32


@dataclass(frozen=True)
class Node:
    index: int
    name: str
    label: str
    attack: str | None
    finished: bool
    # On the unit circle.
    x: float
    y: float


@dataclass(frozen=True)
class Stroke:
    ends: tuple[Node, Node]
    hostile: bool
    dropped: bool
    # 1 is the mean weight of the honest edges.
    strength: float
    title: str


@dataclass(frozen=True)
class Drawing:
    nodes: list[Node]
    strokes: list[Stroke]
    node_radius: float
    full_width: float
    radius: int = RADIUS


def _draw_graph(outcome: Outcome) -> Drawing:
    federation, edges = outcome.federation, outcome.second_half
    size, attackers = len(federation.graph), federation.attackers
    nodes = []
    for agent in range(size):
        name, angle = federation.run.network.name(agent), 2 * math.pi * agent / size
        label = name if len(name) <= LABEL_LENGTH else name[: LABEL_LENGTH - 1] + "…"
        attack = short_name(attackers[agent].attack) if agent in attackers else None
        place = math.sin(angle), -math.cos(angle)
        finished = bool(attack) or agent in outcome.metrics
        nodes.append(Node(agent, name, label * (size <= MOST_LABELS), attack, finished, *place))

    usual = total(edges, federation.honest).weight
    strokes = []
    for one, other in federation.graph.edges:
        if one in attackers and other in attackers:
            continue
        stats = edges.get((one, other), EdgeStats()) + edges.get((other, one), EdgeStats())
        weight = stats.weight if stats.rounds else 0.0
        strokes.append(
            Stroke(
                (nodes[one], nodes[other]),
                hostile=one in attackers or other in attackers,
                dropped=stats.kept <= words.SHUT_OUT * stats.rounds,
                strength=min(2.5, weight / usual) if usual > 0 else weight,
                title=f"{nodes[one].name} – {nodes[other].name}: weight {weight:.2f}, "
                f"{formats.percent(stats.kept_share, 0)} kept",
            )
        )
    strokes.sort(key=lambda stroke: stroke.hostile)
    crowding = math.sqrt(max(1.0, len(strokes) / 45))
    return Drawing(nodes, strokes, node_radius=max(1.5, min(15, 400 / size)), full_width=2.6 / crowding)


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("gtpd_lab.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": formats.percent, "size": formats.size}
    return environment


def render(outcome: Outcome, others: Sequence[Outcome] = ()) -> str:
    federation = outcome.federation
    page = templates().get_template("run.html.jinja")
    return page.render(
        setting=words.setting(federation),
        staged=outcome.staged,
        absent=outcome.absent,
        headline=words.headline_metrics(outcome),
        grids=words.site_tables(outcome),
        summary=summarise(outcome),
        verdict=words.verdict(outcome),
        ending=model_sentences(outcome),
        consensus=federation.run.rule.is_consensus,
        shares=outcome.shares,
        attackers_share=words.attackers_share(outcome),
        standings={agent: words.standing(outcome, agent) for agent in federation.graph},
        who=words.who_attacked(federation),
        relative_weight=words.relative_weight(outcome),
        cautions=[*(federation.warnings() if outcome.staged else ()), *words.cautions(outcome)],
        drawing=_draw_graph(outcome),
        charts=[(title, note, Markup(svg)) for title, note, svg in _charts(outcome, others)],
        comparison=words.comparison_rows([outcome, *others]) if others else [],
        sent={agent: total(outcome.second_half, [agent]) for agent in federation.graph},
    )


def _charts(outcome: Outcome, others: Sequence[Outcome]) -> list[tuple[str, str, str]]:
    federation = outcome.federation

    def by_rule(metric: Callable[[Sequence[Record]], float]) -> list[Line]:
        pairs = zip([outcome, *others], [HONEST, *OTHERS], strict=False)
        return [
            Line(short_name(each.federation.run.rule.name), each.curve(metric), colour)
            for each, colour in pairs
        ]

    ours, theirs = ("honest", "attackers") if outcome.staged else ("trusted", "the distrusted")
    consensus = federation.run.rule.is_consensus
    charts = [
        (_share_chart if consensus else _weight_chart)(outcome, ours, theirs),
        ("Loss", f"The {ours} agents' mean, on their own batches.", chart(by_rule(mean_loss), log=True)),
    ]
    # Under gt-pd-c all hold one model, and there is no tracker.
    if not consensus:
        note = f"How far {ours} models are from their mean."
        charts.append(("Disagreement", note, chart(by_rule(disagreement), log=True)))
        # The trackers' errors cancel only over all the agents.
        if not set(outcome.absent).intersection(federation.honest):
            note = f"How far the {ours} trackers' mean is from the {ours} gradient."
            charts.append(("Tracking error", note, chart(by_rule(tracking_error), log=True)))
    if name := outcome.headline:
        picks = {"mean": mean, "worst": lowest}
        if name not in HIGHER_IS_BETTER:
            picks = {"mean": mean, "lowest": lowest, "highest": highest}
        if outcome.curve(across(name, lowest)) == outcome.curve(across(name, highest)):
            picks = {"together": mean}
        lines = [
            Line(word, outcome.curve(across(name, pick)), dashed=pick is not mean)
            for word, pick in picks.items()
        ]
        if ALONE + name in outcome.metric_names:
            lines.append(Line("mean, alone", outcome.curve(across(ALONE + name)), OTHERS[0]))
        note = f"The {ours} agents', on held-out data."
        if others:
            lines, note = by_rule(across(name, lowest)), "The worst honest agent's, on held-out data."
        title = "Accuracy" if name == "accuracy" else words.title(name)
        charts.insert(0, (title, note, chart(lines, share=name == "accuracy")))
    return charts


def _weight_chart(outcome: Outcome, ours: str, theirs: str) -> tuple[str, str, str]:
    federation = outcome.federation
    lines = [Line(f"from {ours} agents", outcome.weight_curve(federation.honest))]
    if federation.attackers:
        lines.append(Line(f"from {theirs}", outcome.weight_curve(federation.attackers), ATTACKER))
    note = "Kept × clipped. A stealthy attacker is clipped rather than dropped."
    return "Edge weight", note, chart(lines, share=True)


def _share_chart(outcome: Outcome, ours: str, theirs: str) -> tuple[str, str, str]:
    federation = outcome.federation

    def curve(agents: Collection[int], pick: Callable[[Iterable[float]], float]) -> Curve:
        by_round = outcome.shares_by_round.items()
        return {round: pick(shares.get(agent, 0.0) for agent in agents) for round, shares in by_round}

    lines = [
        Line(f"{ours}, mean", curve(federation.honest, mean)),
        Line(f"{ours}, lowest", curve(federation.honest, lowest), dashed=True),
    ]
    if federation.attackers:
        lines.append(Line(theirs, curve(federation.attackers, mean), ATTACKER))
    equal = 1 / len(federation.graph)
    top = min(1.0, 1.2 * max([equal, *(share for line in lines for share in line.curve.values())]))
    note = f"One member's, as the votes decided it. An equal share is {formats.percent(equal)}."
    return "Share of the weight", note, chart(lines, share=True, top=top)
