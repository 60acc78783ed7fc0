"""A picture of a merge: the model's edges solid, and the refused ones dashed."""

import io
import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import networkx as nx
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from gtpd.causal.decisions import CLOSES_CYCLE, DANGLES
from gtpd.causal.documents import Decision, Merged
from gtpd.causal.models import to_networkx
from gtpd.errors import InputError
from gtpd.files import write_atomically

FORMATS = ("svg", "png", "pdf")
MAX_DRAWN_VARIABLES = 100
MAX_DRAWN_EDGES = 300
# Liars choose how many edges are refused, so they cannot be allowed to fill the page or to stop it.
MAX_DRAWN_REFUSALS = 30
INK, RED = "#24405c", "#c0392b"
# Names stay text: not outlines, and never read as formulas.
STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "text.usetex": False, "svg.hashsalt": "gtpd"}
INCHES_PER_VARIABLE = 1.3

Place = tuple[float, float]


def format_of(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise InputError(f"--draw {path}: end the name with one of .{', .'.join(FORMATS)}")
    return suffix


def _places(graph: nx.DiGraph[str], radius: float) -> dict[str, Place]:
    """Clockwise from the top, causes before their effects. On a circle no edge passes behind a variable."""
    angles = enumerate(nx.lexicographical_topological_sort(graph))
    turn = math.tau / max(1, len(graph))
    return {name: (radius * math.sin(n * turn), radius * math.cos(n * turn)) for n, name in angles}


def _arrow(axes: Axes, cause: Text, effect: Text, label: str, *, refused: bool) -> None:
    colour, (x0, y0), (x1, y1) = RED if refused else INK, cause.get_position(), effect.get_position()
    # Refused edges bend, so that one lies apart from its reverse.
    bend, layer = (0.12, 1) if refused else (0.0, 3)
    style = {
        "arrowstyle": "-|>",
        "color": colour,
        "linestyle": "--" if refused else "-",
        "linewidth": 0.7 if refused else 1.6,
        "connectionstyle": f"arc3,rad={bend}",
        "patchA": cause.get_bbox_patch(),
        "patchB": effect.get_bbox_patch(),
    }
    if cause is not effect:
        axes.annotate("", (x1, y1), (x0, y0), arrowprops=style, zorder=layer)
    # Short of the curve's middle, where crossing edges would put their labels on each other.
    along = 0.4
    bulge = 2 * along * (1 - along) * bend
    x, y = x0 + along * (x1 - x0) + bulge * (y1 - y0), y0 + along * (y1 - y0) - bulge * (x1 - x0)
    look: Any = {"color": colour, "size": 8, "zorder": layer + 1, "bbox": {"color": "white", "pad": 1}}
    axes.text(x, y + 0.35 * (cause is effect), label, ha="center", va="center", **look)


def _refusal(decision: Decision, quorum: int) -> str:
    short = {CLOSES_CYCLE: "cycle", DANGLES: "dangles"}
    return short.get(decision["reason"], f"{decision['support']}/{quorum}")


def _figure(merged: Merged) -> Figure:
    model, graph = merged["model"], to_networkx(merged["model"])
    refused = [it for it in merged["decisions"] if it["change"] == "add-edge" and not it["accepted"]]
    shown = refused[:MAX_DRAWN_REFUSALS]
    graph.add_nodes_from(name for decision in shown for name in (decision["cause"], decision["effect"]))
    radius = max(2.8, len(graph) * INCHES_PER_VARIABLE / math.tau)
    reach = radius + 0.9
    figure = Figure(figsize=(2 * reach, 2 * reach))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_axis_off()
    # The boxes are drawn first: an arrow stops at an outline, which is known only once it has been drawn.
    boxes = {}
    for name, place in _places(graph, radius).items():
        box = {"boxstyle": "round,pad=0.5", "fc": "white", "ec": INK if name in model["variables"] else RED}
        boxes[name] = axes.text(*place, textwrap.fill(name, 16), ha="center", va="center", bbox=box, zorder=0)
    for edge in model["edges"]:
        label = f"{edge['coefficient']:.3g}, {edge['delay']:.3g}"
        _arrow(axes, boxes[edge["cause"]], boxes[edge["effect"]], label, refused=False)
    for it in shown:
        _arrow(axes, boxes[it["cause"]], boxes[it["effect"]], _refusal(it, merged["quorum"]), refused=True)
    some = f" (the {len(shown)} best supported of {len(refused)})" if len(shown) < len(refused) else ""
    lines = [Line2D([], [], color=INK), Line2D([], [], color=RED, linestyle="--")]
    labels = ["in the model: coefficient, delay", f"refused: votes/quorum{some}"]
    figure.legend(lines, labels, loc="lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def draw(merged: Merged, path: Path | str) -> None:
    path, model = Path(path), merged["model"]
    if len(model["variables"]) > MAX_DRAWN_VARIABLES or len(model["edges"]) > MAX_DRAWN_EDGES:
        raise InputError(
            f"--draw {path}: a drawing holds at most {MAX_DRAWN_VARIABLES} variables and {MAX_DRAWN_EDGES} "
            "edges; leave the option out, and draw a part with gtpd.causal.to_networkx"
        )
    picture = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        _figure(merged).savefig(picture, format=format_of(path))
    write_atomically(path, picture.getvalue(), durable=False)
