"""Charts, as SVG to put inside a page."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter, SymmetricalLogLocator

from gtpd_lab.outcome import Curve

HONEST, ATTACKER = "#2563a8", "#d1342f"
OTHERS = ("#c98a00", "#6b7280", "#1a8a6a")
# As many as a reader can tell apart. The attackers' red is not among them.
PALETTE = (HONEST, *OTHERS, "#8e4fb8", "#4fb3d9", "#8a5a2b", "#d672a8")
STYLE: Any = {
    # Text stays text, for the browser to draw, and is never read as mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
}
# Smaller values are float32's rounding, which would stretch a logarithmic axis over nothing.
ROUNDING = 1e-6
LONGEST_LABEL = 28
MOST_TICKS = 24
# About how many characters fit along a chart, and how many a legend's mark takes.
CHARACTERS_ACROSS, LEGEND_KEY = 52, 4


@dataclass(frozen=True)
class Line:
    label: str
    curve: Curve
    colour: str = HONEST
    dashed: bool = False
    # For each point, half the height of a band around it.
    margins: Sequence[float] = ()


@dataclass(frozen=True)
class Series:
    label: str
    # For each place on the axis: a mean and half its interval, and whether to draw a cross there.
    points: Sequence[tuple[float, float]]
    crossed: Sequence[bool]
    colour: str


def chart(lines: Sequence[Line], *, share: bool = False, log: bool = False, top: float = 1.0) -> str:
    """Metrics over the rounds. A share is drawn in percent, from 0 to `top`."""
    with _drawing() as axes:
        drawn = []
        for line in lines:
            values = np.array([value if math.isfinite(value) else math.nan for value in line.curve.values()])
            marker = "o" if len(values) == 1 else None
            style = "--" if line.dashed else "-"
            drawn += axes.plot(list(line.curve), values, color=line.colour, linestyle=style, marker=marker)
            if line.margins:
                low, high = values - np.array(line.margins), values + np.array(line.margins)
                axes.fill_between(list(line.curve), low, high, color=line.colour, alpha=0.15, linewidth=0)
        if share:
            axes.set_ylim(-0.02 * top, 1.02 * top)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            _scale(axes, [value for line in lines for value in line.curve.values()], log=log)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.set_xlabel("round")
        return _finish(axes, drawn, [line.label for line in lines])


def interval_chart(
    series: Sequence[Series], places: Sequence[str | float], name: str, *, share: bool, zero_line: bool
) -> str:
    """Means with error bars. The places are evenly spaced, which suits [0, 0.01, 1] as well as names."""
    with _drawing() as axes:
        # Lines would suggest an order among names.
        style = "none" if any(isinstance(place, str) for place in places) else "-"
        spacing = min(0.14 if style == "none" else 0.03, 0.7 / len(series))
        drawn = []
        for number, each in enumerate(series):
            means, margins = np.array(each.points).T
            across = np.arange(len(places)) + spacing * (number - (len(series) - 1) / 2)
            crossed = np.array(each.crossed)
            axes.errorbar(
                across, means, margins, color=each.colour, linestyle=style, linewidth=1.2, capsize=3
            )
            drawn += axes.plot(across[~crossed], means[~crossed], "o", color=each.colour, markersize=5)
            axes.plot(across[crossed], means[crossed], "x", color=each.colour, markersize=8)
        if zero_line:
            axes.axhline(0, color=STYLE["axes.edgecolor"], linewidth=1, zorder=1)
        if share:
            # Not from 0 to 100: the differences that matter are a point or two.
            bottom, top = axes.get_ylim()
            axes.set_ylim(max(bottom, -1.02 if zero_line else -0.02), min(top, 1.02))
            axes.yaxis.set_major_formatter(PercentFormatter(1, symbol="" if zero_line else "%"))
        else:
            _scale(axes, [mean for each in series for mean, _ in each.points], log=True)
        _mark_places(axes, [_short(str(place)) for place in places])
        axes.set_xlabel(name)
        return _finish(axes, drawn, [each.label for each in series])


@contextmanager
def _drawing() -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # Our font only measures the labels, and the browser draws them in its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.2, 2.7))
        figure.subplots_adjust(left=0.12, right=0.97, top=0.96, bottom=0.17)
        yield figure.subplots()


def _scale(axes: Axes, values: Sequence[float], *, log: bool) -> None:
    positive = [value for value in values if ROUNDING < value < math.inf]
    if log and positive and max(positive) > 100 * min(positive):
        if any(value <= ROUNDING for value in values):
            # Linear at the foot, so that a value of 0 still has a place.
            foot = 10.0 ** math.floor(math.log10(min(positive)))
            axes.set_yscale("symlog", linthresh=foot)
            axes.set_ylim(-foot / 3, max(positive) * 3)
            decades = SymmetricalLogLocator(linthresh=foot, base=10)
            decades.set_params(numticks=7)
            axes.yaxis.set_major_locator(decades)
        else:
            axes.set_yscale("log")
            axes.set_ylim(min(positive) / 3, max(positive) * 3)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())
    elif not any(-math.inf < value < -ROUNDING for value in values):
        # A little below 0, so that a value of 0 is not hidden by the axis.
        top = axes.get_ylim()[1] if positive else 1
        axes.set_ylim(-0.03 * top, top)


def _mark_places(axes: Axes, labels: Sequence[str]) -> None:
    ticks = range(0, len(labels), -(-len(labels) // MOST_TICKS))
    slanted = len(ticks) * max(map(len, labels)) > CHARACTERS_ACROSS
    axes.set_xticks(
        ticks, [labels[tick] for tick in ticks], rotation=40 * slanted, ha="right" if slanted else "center"
    )
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.grid(False, axis="x")


def _short(label: str) -> str:
    """Cut in the middle, since paths and numbered names differ at the end."""
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"


def _finish(axes: Axes, drawn: Sequence[Artist], labels: Sequence[str]) -> str:
    if len(labels) > 1:
        names = [_short(label) for label in labels]
        widths = [len(name) + LEGEND_KEY for name in names]
        per_row = len(names) if sum(widths) <= CHARACTERS_ACROSS else CHARACTERS_ACROSS // max(widths)
        # Above the axes, where it hides no data.
        axes.legend(drawn, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=per_row, borderaxespad=0)
    figure, drawing = axes.figure.figure, io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(drawing, format="svg", metadata=metadata, bbox_inches="tight", pad_inches=0.05)
    svg = drawing.getvalue()
    return svg[svg.index("<svg") :]
