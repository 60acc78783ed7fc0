"""A defence is only as good as its worst case, and a stronger attack is often not a worse one.

The search runs on one seed. Its worst finds are then measured on other seeds, so that the accuracy reported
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
from gtpd_lab.experiments import Estimate, estimate, usable_cores, worker_pool
from gtpd_lab.sweep.trial import perform, read_trial, trial_path
from gtpd_orchestrator.attacks import ATTACKS, NO_ATTACK
from gtpd_orchestrator.runfile import RunFile
from gtpd_orchestrator.sections import Byzantine

# Strengths are the default times a power of √2, up to this far either way.
FARTHEST_RUNG = 8

Measure = Callable[[Sequence[RunFile]], list[float]]


class Candidate(NamedTuple):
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
class SearchResult:
    screened: dict[Candidate, float]  # accuracy on the run's own seed
    confirmed: dict[Candidate, list[float]]  # on each of the next seeds

    @property
    def worst(self) -> tuple[Candidate, Estimate]:
        return min(
            ((candidate, estimate(row)) for candidate, row in self.confirmed.items()), key=lambda x: x[1].mean
        )


def search(run: RunFile, attacks: Sequence[str], effort: Effort, measure: Measure) -> SearchResult:
    screened: dict[Candidate, float] = {}

    def screen(candidates: Iterable[Candidate]) -> bool:
        new = [
            candidate
            for candidate in candidates
            if candidate not in screened and abs(candidate.rung) <= FARTHEST_RUNG
        ]
        screened.update(
            zip(new, measure([candidate.against(run, run.seed) for candidate in new]), strict=True)
        )
        return bool(new)

    def leaders(names: Iterable[str]) -> list[Candidate]:
        """Each attack at its worst strength so far, the worst first."""
        best = (min((t for t in screened if t.attack == name), key=screened.__getitem__) for name in names)
        return sorted(best, key=screened.__getitem__)

    def beside(names: Iterable[str], rungs: int) -> list[Candidate]:
        return [Candidate(name, rung + move) for name, rung in leaders(names) for move in (-rungs, rungs)]

    attacks = list(dict.fromkeys(attacks))
    screen(map(Candidate, attacks))
    varied = [candidate.attack for candidate in leaders(attacks) if candidate.strength is not None][
        : effort.searched
    ]
    # Halve and double for as long as either harms more, then look between.
    while screen(beside(varied, 2)):
        pass
    screen(beside([name for name, _ in leaders(attacks)[: effort.finalists] if name in varied], 1))

    seeds = range(run.seed + 1, run.seed + 1 + effort.seeds)
    finalists = leaders(attacks)[: effort.finalists]
    metrics = iter(measure([candidate.against(run, seed) for candidate in finalists for seed in seeds]))
    return SearchResult(screened, {candidate: [next(metrics) for _ in seeds] for candidate in finalists})


def measuring(pool: Executor, out: Path, note: Callable[[RunFile, float], None]) -> Measure:
    """Gives each run's final accuracy, keeping runs in `out` as a sweep does. `note` hears of new ones."""

    def accuracy(path: Path) -> float:
        trial = read_trial(path)
        return trial.metrics["accuracy"] if trial else math.nan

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
        candidate, metric = found.worst
        results = {
            "worst": {"attack": candidate.attack, "strength": candidate.strength, "accuracy": metric.mean},
            "confirmed": [_row(candidate, row) for candidate, row in found.confirmed.items()],
            "screened": [_row(candidate, found.screened[candidate]) for candidate in sorted(found.screened)],
        }
        write_atomically(out / "search.json", json.dumps(results, indent=2) + "\n")
    print(
        f"\nMean accuracy on seeds {run.seed + 1} to {run.seed + effort.seeds}, in %, with its 95% interval:"
    )
    for each, row in found.confirmed.items():
        print(f"  {each}: {in_percent(estimate(row))}")
    print(f"Worst: {candidate}\nResults: {out / 'search.json'}")


def _suits(name: str, run: RunFile) -> bool:
    """Nobody but a factory knows where its labels are."""
    kind = attack_class(name)
    return name != NO_ATTACK and not (run.task.factory and issubclass(kind, Insider) and kind.relabels())


def in_percent(metric: Estimate) -> str:
    return f"{100 * metric.mean:.1f}" + (
        f" ± {100 * metric.margin:.1f}" if math.isfinite(metric.margin) else ""
    )


def _row(candidate: Candidate, accuracy: float | list[float]) -> dict[str, object]:
    return {"attack": candidate.attack, "strength": candidate.strength, "accuracy": accuracy}


def _print_run(run: RunFile, accuracy: float) -> None:
    group = run.byzantine[0]
    strength = "" if group.strength is None else f" {group.strength:g}"
    print(f"seed {run.seed}  {group.attack}{strength}: {accuracy:.1%}", flush=True)
