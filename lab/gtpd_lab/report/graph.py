"""The graph's geometry: agents on a circle, and each edge with the weight that it really had."""

import math
from dataclasses import dataclass

from gtpd.plugins import short_name
from gtpd_lab.outcome import EdgeFate, Outcome, total
from gtpd_lab.report.sites import percent
from gtpd_lab.report.words import SHUT_OUT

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


def draw(outcome: Outcome) -> Drawing:
    federation, fates = outcome.federation, outcome.second_half
    size, attackers = len(federation.graph), federation.attackers
    nodes = []
    for agent in range(size):
        name, angle = federation.run.network.name(agent), 2 * math.pi * agent / size
        label = name if len(name) <= LABEL_LENGTH else name[: LABEL_LENGTH - 1] + "…"
        attack = short_name(attackers[agent].attack) if agent in attackers else None
        place = math.sin(angle), -math.cos(angle)
        finished = bool(attack) or agent in outcome.figures
        nodes.append(Node(agent, name, label * (size <= MOST_LABELS), attack, finished, *place))

    usual = total(fates, federation.honest).weight
    strokes = []
    for one, other in federation.graph.edges:
        if one in attackers and other in attackers:
            continue
        fate = fates.get((one, other), EdgeFate()) + fates.get((other, one), EdgeFate())
        weight = fate.weight if fate.rounds else 0.0
        strokes.append(
            Stroke(
                (nodes[one], nodes[other]),
                hostile=one in attackers or other in attackers,
                dropped=fate.kept <= SHUT_OUT * fate.rounds,
                strength=min(2.5, weight / usual) if usual > 0 else weight,
                title=f"{nodes[one].name} – {nodes[other].name}: {percent(fate.kept_share, 0)} kept, "
                f"weight {weight:.2f}",
            )
        )
    strokes.sort(key=lambda stroke: stroke.hostile)
    crowding = math.sqrt(max(1.0, len(strokes) / 45))
    return Drawing(nodes, strokes, node_radius=max(1.5, min(15, 400 / size)), full_width=2.6 / crowding)
