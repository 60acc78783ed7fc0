"""One run of a sweep, as a worker does it."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from gtpd.errors import InputError
from gtpd.files import write_atomically
from gtpd.state.history import Record
from gtpd_lab.drafts import with_columns
from gtpd_lab.outcome import Curve, Outcome, across, disagreement, mean_loss, tracking_error
from gtpd_lab.simulation.engine import simulate
from gtpd_lab.summary import summarise
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.runfile import RunFile


class Trial(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    # The round in which the run diverged and stopped; the figures are that round's.
    diverged: int | None
    figures: dict[str, float]
    curves: dict[str, Curve]
    warnings: list[str]


class _Rehearsed(Exception):
    pass


def rehearse(run: RunFile) -> None:
    """Plays the first round, which finds all that the simulator would refuse with no second list of its
    checks to keep up to date."""

    def stop(round: int) -> None:
        raise _Rehearsed

    with suppress(_Rehearsed):
        simulate(lay_out(with_columns(run)), curves=False, progress=stop)


def perform(run: RunFile, accuracy_curve: bool, path: Path) -> None:
    """Leaves a `Trial` in `path`."""
    started = time.process_time()
    federation = lay_out(with_columns(run))
    simulated = simulate(federation, curves=accuracy_curve)
    if any("accuracy" not in history[-1].metrics for history in simulated.histories.values()):
        raise InputError(
            "task: runs are compared by accuracy here, and this task gives none; have evaluate return "
            "one named accuracy, or hold some of a table's rows out"
        )
    outcome = Outcome(federation, simulated.histories, {})
    summary = summarise(outcome)
    drawn: dict[str, Callable[[Sequence[Record]], float]] = (
        {"accuracy": across("accuracy")} if accuracy_curve else {}
    )
    drawn |= {"loss": mean_loss, "disagreement": disagreement, "tracking_error": tracking_error}
    curves = {name: outcome.curve(figure) for name, figure in drawn.items()}
    figures = {
        "accuracy": summary["accuracy"]["mean"],
        "worst_accuracy": summary["accuracy"]["worst"],
        "loss": next(reversed(curves["loss"].values()), math.nan),
        "disagreement": summary["disagreement"],
        "tracking_error": summary["tracking_error"],
        **{
            f"{side}_{name}": share
            for name in ("edges_kept", "edge_weight")
            for side, share in summary[name].items()
        },
        "cpu_seconds": time.process_time() - started,
    }
    trial = Trial(diverged=simulated.diverged, figures=figures, curves=curves, warnings=federation.warnings())
    write_atomically(path, trial.model_dump_json() + "\n")
