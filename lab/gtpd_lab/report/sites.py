"""What each site's model reaches on held-out rows, for the terminal and the report alike."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gtpd.schema import tidy
from gtpd.state.history import ALONE, BASELINE, HELD_OUT, RECALL
from gtpd_lab.outcome import Outcome, mean

# A wider table is not read. summary.json has every figure.
MOST_COLUMNS = 12
NO_BETTER = 1e-3
CLEARLY_LESS_ACCURATE, CLEARLY_MORE_ERROR = 0.05, 1.15
Spell = Callable[[float | None], str]


class Grid(NamedTuple):
    title: str
    note: str
    # Headings, then a row for each site.
    rows: list[list[str]]


def percent(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None or not math.isfinite(value) else f"{value:.{digits}%}"


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _fraction(value: float | None) -> str:
    return f"{value:z.3f}" if value is not None and abs(value) < 100 else number(value)


def spelling(figure: str) -> Spell:
    return {"accuracy": percent, "auroc": _fraction, "r2": _fraction}.get(figure, number)


def title(figure: str) -> str:
    return {"auroc": "AUROC", "r2": "R²", "rmse": "RMSE"}.get(figure, tidy(figure))


def site_grids(outcome: Outcome) -> list[Grid]:
    """None where accuracy is all that there is to say."""
    names = outcome.figure_names
    if HELD_OUT not in names or not outcome.federation.run.task.is_table:
        if not names or not outcome.federation.run.task.factory:
            return []
        columns = [(title(name), name, spelling(name)) for name in names[:MOST_COLUMNS]]
        return [_grid(outcome, "What each agent measured", "By its own task's evaluate.", columns)]

    classes = "accuracy" in names
    columns = [("rows", HELD_OUT, number)]
    for name in ("accuracy", "auroc") if classes else ("rmse", "r2"):
        columns += [(title(name), name, spelling(name)), ("alone", ALONE + name, spelling(name))]
        if name in ("accuracy", "rmse"):
            columns.append(("baseline", BASELINE + name, spelling(name)))
    whose = "the rows held out from all" if outcome.federation.run.task.is_split else "its own held-out rows"
    note = (
        f"Each site's model on {whose}. Alone: the same model, trained on that site's rows only. "
        f"Baseline: always answering {'the commonest class' if classes else 'the mean'}."
    )
    grids = [_grid(outcome, "What each site gained", note, columns)]
    if recalls := [name for name in names if name.startswith(RECALL)][:MOST_COLUMNS]:
        columns = [
            column
            for name in recalls
            for column in ((tidy(name.removeprefix(RECALL)), name, percent), ("alone", ALONE + name, percent))
        ]
        note = "The share of each class's held-out rows that was recognised; n/a where the site has none."
        grids.append(_grid(outcome, "Recall", note, columns))
    return grids


def _grid(outcome: Outcome, heading: str, note: str, columns: list[tuple[str, str, Spell]]) -> Grid:
    def row(name: str, figures: Mapping[str, float]) -> list[str]:
        return [name, *(spell(figures.get(key)) for _, key, spell in columns)]

    federation = outcome.federation
    rows = [
        row(federation.run.network.name(agent) + " (distrusted)" * (agent in federation.attackers), figures)
        for agent, figures in outcome.figures.items()
    ]
    means = {key: mean(outcome.measured(key)) for _, key, _ in columns}
    return Grid(heading, note, [["site", *(name for name, _, _ in columns)], *rows, row("mean", means)])


def doubts(outcome: Outcome) -> list[str]:
    """Where a headline figure would flatter the model."""

    def usual(name: str) -> float:
        return mean(outcome.measured(name))

    found = []
    if usual("rmse") > (1 - NO_BETTER) * usual(BASELINE + "rmse"):
        found.append("the model predicts no better than each site's mean does")
    if usual("accuracy") <= usual(BASELINE + "accuracy"):
        found.append(
            "the model is no more accurate than always answering the commonest class; if its AUROC is well "
            "above 0.5, its probabilities still rank the rows"
        )
    if (
        usual("accuracy") < usual(ALONE + "accuracy") - CLEARLY_LESS_ACCURATE
        or usual("rmse") > usual(ALONE + "rmse") * CLEARLY_MORE_ERROR
    ):
        found.append(
            "the sites did better alone: their rows may differ too much for one model, or one of them may "
            "have false labels"
        )
    return found
