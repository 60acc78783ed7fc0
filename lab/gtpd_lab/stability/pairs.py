"""Stability of a run file: two simulations that differ in one honest training sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gtpd.errors import GtpdError
from gtpd.files import write_atomically
from gtpd.tasks.datasets import CLASSES, Dataset, Examples, load_dataset
from gtpd.tasks.models import make_model
from gtpd.training.builtin import EVALUATION_BATCH, shard_rows, to_batch
from gtpd_lab.experiments import estimate, replacing_results, run_groups, usable_cores, worker_pool
from gtpd_lab.results import REPORT, Row, print_rows, warn, write_rows
from gtpd_lab.simulation.engine import Simulated, simulate
from gtpd_lab.stability import page
from gtpd_lab.stability.comparison import RuleComparison
from gtpd_orchestrator.federation import Federation, lay_out
from gtpd_orchestrator.runfile import RunFile

SHEETS = "rules.csv", "pairs.csv"
METRICS = "measured", "typical", "distance", "gap", "accuracy"


class Change(NamedTuple):
    """A training row gets the image of a held-out row of another class. It keeps its label, because the
    labels decide the shards, and every other sample must stay with its agent."""

    agent: int
    row: int
    held_out_row: int


def choose_change(federation: Federation, dataset: Dataset) -> Change:
    """It depends on the seed and not on the rule, so that rules are compared on the same pairs."""
    random = np.random.default_rng(federation.run.seed)
    agent = int(random.choice(federation.honest))
    row = int(random.choice(shard_rows(federation.plan(agent), dataset)))
    unlike = dataset.test.labels != dataset.train.labels[row]
    return Change(agent, row, int(np.argmax(random.random(len(unlike)) + unlike)))


def measure_pair(run: RunFile) -> Row:
    federation, dataset = lay_out(run), load_dataset(run.task.data, run.task.data_dir)
    change = choose_change(federation, dataset)
    images = dataset.train.images.copy()
    images[change.row] = dataset.test.images[change.held_out_row]
    changed = Examples(images, dataset.train.labels)

    original = simulate(federation, curves=False)
    neighbouring = simulate(federation, curves=False, dataset=replace(dataset, train=changed))
    diverged = bool(original.diverged or neighbouring.diverged)
    facts = {"seed": run.seed, **change._asdict(), "diverged": diverged}
    if diverged:
        return facts | dict.fromkeys(METRICS, math.nan)

    def losses(simulated: Simulated, examples: Examples) -> Tensor:
        return _losses(run, simulated, examples, dataset.brightest)

    # The loss usually moves most on the new sample, so that is evaluated too.
    newcomer = Examples(images[[change.row]], changed.labels[[change.row]])
    probes = dataset.test, dataset.train, newcomer
    before = [losses(original, examples) for examples in probes]
    moves = [
        (losses(neighbouring, examples) - old).abs() for examples, old in zip(probes, before, strict=True)
    ]
    distances = (original.decisions[agent].dist(neighbouring.decisions[agent]) for agent in federation.honest)
    return facts | {
        "measured": max(move.max().item() for move in moves),
        "typical": moves[0].mean().item(),
        "distance": max(distance.item() for distance in distances),
        "gap": (before[0].mean() - before[1].mean()).item(),
        "accuracy": original.accuracy,
    }


@torch.no_grad()
def _losses(run: RunFile, simulated: Simulated, examples: Examples, brightest: int) -> Tensor:
    """Plain cross-entropy (honest agents, samples), whichever loss the run trained on."""
    total, height, width = examples.images.shape
    models = [make_model(run.task.model, height, width, CLASSES).eval() for _ in simulated.decisions]
    for model, agent in zip(models, simulated.decisions, strict=True):
        model.load_state_dict(simulated.weights(agent))
    parts = []
    for rows in np.split(np.arange(total), range(EVALUATION_BATCH, total, EVALUATION_BATCH)):
        images, labels = to_batch(examples, rows, brightest)
        parts.append(
            torch.stack([cross_entropy(model(images), labels, reduction="none") for model in models])
        )
    return torch.cat(parts, dim=1)


def run_comparison(comparison: RuleComparison, out: Path, processes: int | None = None) -> None:
    first = next(iter(comparison.runs.values()))[0]
    cautions = [*lay_out(first).warnings(), *comparison.cautions]
    # Before the processes are forked, so that they share one copy and one download.
    load_dataset(first.task.data, first.task.data_dir)
    jobs = (
        [partial(_pair_rows, comparison.source, rule, run) for run in runs]
        for rule, runs in comparison.runs.items()
    )
    with worker_pool(processes or usable_cores()) as pool, replacing_results(out, SHEETS):
        pairs = run_groups(pool, *jobs)
        rules = list(map(_summarise, pairs))
        cautions += [
            f"{row['rule']} diverged in {row['diverged']} of {row['pairs']} pairs, so it has no figures"
            for row in rules
            if row["diverged"]
        ]
        write_rows(out / SHEETS[0], rules)
        write_rows(out / SHEETS[1], [row for rows in pairs for row in rows])
        write_atomically(out / REPORT, page.render_comparison(comparison.source, rules, cautions))
    print_rows(rules, ("rule", "measured", "measured_ci95", "worst", "gap", "accuracy"))
    warn(cautions)
    print(f"Results: {out / SHEETS[0]}\nReport: {out / REPORT}")


def _pair_rows(source: str, rule: str, run: RunFile) -> list[Row]:
    try:
        return [{"rule": rule, **measure_pair(run)}]
    except GtpdError as error:
        raise type(error)(f"{source}, with {rule} and seed {run.seed}: {error}") from None


def _summarise(pairs: Sequence[Row]) -> Row:
    diverged = sum(pair["diverged"] for pair in pairs)
    row = {"rule": pairs[0]["rule"], "pairs": len(pairs), "diverged": diverged}
    for name in METRICS:
        row[name], row[f"{name}_ci95"] = estimate(pair[name] for pair in pairs)
    return row | {"worst": None if diverged else max(pair["measured"] for pair in pairs)}
