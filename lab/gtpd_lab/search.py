"""A defence is only as good as its worst case, and a stronger attack is often not a worse one.

The search runs on one seed. Its worst finds are then measured on other seeds, so that the figure reported
is not merely the unluckiest of many draws.
"""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gtpd.config import validate
from gtpd.errors import InputError
from gtpd.files import owning, write_atomically
from gtpd_lab.attacks.attack import Insider, attack_class
from gtpd_lab.sweep.findings import Estimate, estimate
from gtpd_lab.sweep.pool import usable_cores, worker_pool
from gtpd_lab.sweep.store import read_trial, trial_path
from gtpd_lab.sweep.trial import perform
from gtpd_orchestrator.attacks import ATTACKS, NO_ATTACK
from gtpd_orchestrator.runfile import RunFile
from gtpd_orchestrator.sections import Byzantine

# Strengths are the default times a power of √2, up to this far either way.
FARTHEST_RUNG = 8

Measure = Callable[[Sequence[RunFile]], list[float]]


class Threat(NamedTuple):
    attack: str
    rung: int = 0

    @property
    def strength(self) -> float | None:
        kind = attack_class(self.attack)
        return float(f"{kind.default_strength * 2 ** (self.rung / 2):.3g}") if kind.has_strength else None

    def __str__(self) -> str:
        return self.attack if self.strength is None else f"{self.attack} {self.strength:g}"

    def against(self, run: RunFile, seed: int) -> RunFile:
        change = {"attack": self.attack, "strength": self.strength}
        groups = [group.model_copy(update=change) for group in run.byzantine]
        return run.model_copy(update={"byzantine": groups, "seed": seed})


class Effort(NamedTuple):
    searched: int | None  # how many of the worst attacks have their strength varied; None for all
    finalists: int
    seeds: int


@dataclass(frozen=True)
class Found:
    screened: dict[Threat, float]  # accuracy on the run's own seed
    confirmed: dict[Threat, list[float]]  # on each of the next seeds

    @property
    def worst(self) -> tuple[Threat, Estimate]:
        return min(
            ((threat, estimate(row)) for threat, row in self.confirmed.items()), key=lambda x: x[1].mean
        )


def search(run: RunFile, attacks: Sequence[str], effort: Effort, measure: Measure) -> Found:
    screened: dict[Threat, float] = {}

    def screen(threats: Iterable[Threat]) -> bool:
        new = [threat for threat in threats if threat not in screened and abs(threat.rung) <= FARTHEST_RUNG]
        screened.update(zip(new, measure([threat.against(run, run.seed) for threat in new]), strict=True))
        return bool(new)

    def leaders(names: Iterable[str]) -> list[Threat]:
        """Each attack at its worst strength so far, the worst first."""
        best = (min((t for t in screened if t.attack == name), key=screened.__getitem__) for name in names)
        return sorted(best, key=screened.__getitem__)

    def beside(names: Iterable[str], rungs: int) -> list[Threat]:
        return [Threat(name, rung + move) for name, rung in leaders(names) for move in (-rungs, rungs)]

    attacks = list(dict.fromkeys(attacks))
    screen(map(Threat, attacks))
    varied = [threat.attack for threat in leaders(attacks) if threat.strength is not None][: effort.searched]
    # Halve and double for as long as either harms more, then look between.
    while screen(beside(varied, 2)):
        pass
    screen(beside([name for name, _ in leaders(attacks)[: effort.finalists] if name in varied], 1))

    seeds = range(run.seed + 1, run.seed + 1 + effort.seeds)
    finalists = leaders(attacks)[: effort.finalists]
    figures = iter(measure([threat.against(run, seed) for threat in finalists for seed in seeds]))
    return Found(screened, {threat: [next(figures) for _ in seeds] for threat in finalists})


def measuring(pool: Executor, out: Path, note: Callable[[RunFile, float], None]) -> Measure:
    """Gives each run's final accuracy, keeping runs in `out` as a sweep does. `note` hears of new ones."""

    def accuracy(path: Path) -> float:
        trial = read_trial(path)
        return trial.figures["accuracy"] if trial else math.nan

    def measure(runs: Sequence[RunFile]) -> list[float]:
        paths = [trial_path(out, run, accuracy_curve=False) for run in runs]
        missing = {path: run for path, run in zip(paths, runs, strict=True) if read_trial(path) is None}
        futures = {pool.submit(perform, run, False, path): path for path, run in missing.items()}
        for future in as_completed(futures):
            future.result()
            note(missing[futures[future]], accuracy(futures[future]))
        return list(map(accuracy, paths))

    return measure


def run_search(run: RunFile, attacks: Sequence[str], effort: Effort, out: Path, workers: int | None) -> None:
    """`gtpd search` from end to end."""
    if not any(group.size for group in run.byzantine):
        raise InputError("byzantine: there are no attackers; add a [[byzantine]] table with a count")
    validate(RunFile, {"seed": run.seed + effort.seeds}, "with --seeds")
    names = [validate(Byzantine, {"attack": name}, "--attack").attack for name in attacks]
    names = names or [name for name in (*ATTACKS, *(g.attack for g in run.byzantine)) if _suits(name, run)]
    for name in names:
        attack_class(name)

    with worker_pool(workers or usable_cores()) as pool, owning(out):
        found = search(run, names, effort, measuring(pool, out, _print_run))
        threat, figure = found.worst
        results = {
            "worst": {"attack": threat.attack, "strength": threat.strength, "accuracy": figure.mean},
            "confirmed": [_row(threat, row) for threat, row in found.confirmed.items()],
            "screened": [_row(threat, found.screened[threat]) for threat in sorted(found.screened)],
        }
        write_atomically(out / "search.json", json.dumps(results, indent=2) + "\n")
    print(
        f"\nMean accuracy on seeds {run.seed + 1} to {run.seed + effort.seeds}, in %, with its 95% interval:"
    )
    for each, row in found.confirmed.items():
        print(f"  {each}: {in_percent(estimate(row))}")
    print(f"Worst: {threat}\nResults: {out / 'search.json'}")


def _suits(name: str, run: RunFile) -> bool:
    """Nobody but a factory knows where its labels are."""
    kind = attack_class(name)
    return name != NO_ATTACK and not (run.task.factory and issubclass(kind, Insider) and kind.relabels())


def in_percent(figure: Estimate) -> str:
    return f"{100 * figure.mean:.1f}" + (
        f" ± {100 * figure.margin:.1f}" if math.isfinite(figure.margin) else ""
    )


def _row(threat: Threat, accuracy: float | list[float]) -> dict[str, object]:
    return {"attack": threat.attack, "strength": threat.strength, "accuracy": accuracy}


def _print_run(run: RunFile, accuracy: float) -> None:
    group = run.byzantine[0]
    strength = "" if group.strength is None else f" {group.strength:g}"
    print(f"seed {run.seed}  {group.attack}{strength}: {accuracy:.1%}", flush=True)
