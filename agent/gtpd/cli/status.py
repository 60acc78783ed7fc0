"""`gtpd status`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gtpd.state.history import ALONE, BASELINE, HELD_OUT
from gtpd.state.status import LIVE_PHASES, NeighbourStatus, Status


def status(
    state: Annotated[Path, typer.Option(help="The agent's state folder.", metavar="DIR")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show an agent's round, its loss and its view of each neighbour."""
    from dataclasses import asdict

    from gtpd.cli.status import describe
    from gtpd.errors import InputError
    from gtpd.state.folder import StateFolder
    from gtpd.state.status import current_status

    found = current_status(StateFolder(state))
    if found is None:
        raise InputError(
            f"{state} holds no agent's status; give the --state folder of an agent that has enrolled, "
            "or OUT/agents/N from gtpd run"
        )
    print(json.dumps(asdict(found), indent=1) if as_json else describe(found))


def describe(status: Status) -> str:
    compared = [name for name in status.metrics if ALONE + name in status.metrics]
    columns = ("", ALONE, BASELINE)
    shown = {prefix + name for name in compared for prefix in columns} | {HELD_OUT}
    figures = {"loss": status.loss} | {n: value for n, value in status.metrics.items() if n not in shown}
    lines = [
        f"{status.name}: {status.phase}, round {status.round} of {status.rounds}, rule {status.rule}",
        status.reason,
        ", ".join(f"{name} {_number(value, 4)}" for name, value in figures.items()),
    ]
    lines += _one_model(status)
    live = status.phase in LIVE_PHASES
    if live and status.metrics_address:
        lines.append(f"metrics at http://{status.metrics_address}/metrics")
    if status.refused:
        lines.append(f"connections refused: {_counts(status.refused)}")
    voted = status.mean_share is not None
    cells = [_row(neighbour, live, voted) for neighbour in status.neighbours]
    table = _aligned([tuple(cells[0]), *(tuple(row.values()) for row in cells)])
    if compared:
        rows = [(name, *(_number(status.metrics.get(p + name), 4) for p in columns)) for name in compared]
        heading = f"{_number(status.metrics.get(HELD_OUT), 0)} held-out rows"
        table = [*_aligned([(heading, "together", "alone", "baseline"), *rows]), "", *table]
    odd = (f"{view.name} is set up differently: {view.differs}" for view in status.neighbours if view.differs)
    proved = (
        f"{view.name} signed two updates for one round; the proof is proofs/agent-{view.index}.json"
        for view in status.neighbours
        if view.out
    )
    return "\n".join([*filter(None, lines), "", *table, *odd, *proved])


def _one_model(status: Status) -> list[str]:
    """Nothing, unless the rule is gt-pd-c."""
    members, lines = 1 + len(status.neighbours), []
    if status.model_digest:
        lines.append(f"model {status.model_digest}")
        if status.signatures:
            lines.append(f"signed by {status.signatures} of the {members} members; check it with gtpd verify")
    elif status.in_step is not None:
        warning = "" if 2 * status.in_step > members else "OUT OF STEP: only "
        lines.append(f"{warning}{status.in_step} of the {members} members began the round with this model")
    if status.mean_share is not None:
        verb = "are DISCOUNTED, to" if status.discounted else "have"
        lines.append(
            f"this site's updates {verb} {status.mean_share:.1%} of the weight; "
            f"an equal share is {1 / members:.1%}"
        )
    return lines


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _row(neighbour: NeighbourStatus, live: bool, voted: bool) -> dict[str, str]:
    """By heading. Where weights are `voted` on, our own is only a vote, and the agreed share comes first."""
    link = "denied" if neighbour.denied else "-" if not live else "up" if neighbour.connected else "down"
    weights = {"trust": _number(neighbour.trust, 2), "weight": _number(neighbour.weight, 2)}
    if voted:
        weights = {
            "share": f"{neighbour.mean_share or 0:.1%}",
            "our vote": _number(neighbour.weight, 2),
            "model": {True: "same", False: "other", None: "-"}[neighbour.same_model],
        }
    return {
        "neighbour": neighbour.name,
        "link": link,
        "round": str(neighbour.round),
        **weights,
        "kept": str(neighbour.kept),
        "dropped": str(neighbour.dropped),
        "missing": str(neighbour.missing),
        "rejected": _counts(neighbour.rejected) or "0",
        "": neighbour.standing,
    }


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in counts.items())


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
