"""The whole study: each threat, loss, method and f, the constructions, and each aggregator's κ."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from gtpd.aggregators.catalogue import AGGREGATORS, Pipeline
from gtpd.files import write_atomically
from gtpd_lab.experiments import replacing_results, run_groups, usable_cores, worker_pool
from gtpd_lab.results import REPORT, Row, write_rows
from gtpd_lab.stability import bounds, page
from gtpd_lab.stability.descent import draw_samples, replay, stabilities
from gtpd_lab.stability.kappa import UNBOUNDED, search_kappa
from gtpd_lab.stability.problem import Construction, Method, Problem, Scenario, Threat, known_constructions
from gtpd_lab.stability.search import measure_gap, search_attack, tune_strength

SHEETS = "stability.csv", "constructions.csv", "kappa.csv"


@dataclass(frozen=True)
class Study:
    # One for each f, with the strongly convex loss. The other settings are made from them.
    problems: Sequence[Problem]
    threats: Sequence[Threat]
    runs: int
    generations: int
    seed: int


class Measurements(NamedTuple):
    stability: list[Row]
    constructions: list[Row]
    kappa: list[Row]


def run_study(study: Study, out: Path, processes: int | None = None) -> None:
    with worker_pool(processes or usable_cores()) as pool, replacing_results(out, SHEETS):
        found = perform_study(study, pool)
        for name, rows in zip(SHEETS, found, strict=True):
            write_rows(out / name, rows)
        write_atomically(out / REPORT, page.render_study(*found))
    print(page.verdict(found.stability))
    above = page.exceeding(found.stability)
    print(f"{len(above)} of {len(found.stability)} measurements exceed their upper bound.")
    print(f"Results: {out / SHEETS[0]}\nReport: {out / REPORT}")


def perform_study(study: Study, pool: Executor) -> Measurements:
    linear = [replace(problem, convexity=0.0) for problem in study.problems]
    cells = product(study.problems, study.threats, Method)
    searches = product(AGGREGATORS, study.problems)
    return Measurements(
        *run_groups(
            pool,
            [partial(measure_cells, study, *cell) for cell in cells],
            [partial(_construction_rows, known) for known in known_constructions(study.threats, linear)],
            [partial(_kappa_rows, study, name, problem) for name, problem in searches if problem.faulty],
        )
    )


def measure_cells(study: Study, strong: Problem, threat: Threat, method: Method) -> list[Row]:
    """Finds the attacks once, and runs them on each loss."""
    problem = replace(strong, method=method)
    scenario = search_attack(problem, threat, study.generations, study.seed)
    strength = tune_strength(problem, threat, study.seed)
    return [
        _cell_row(study, replace(problem, convexity=convexity), threat, scenario, strength)
        for convexity in (0.0, strong.convexity)
    ]


def _cell_row(study: Study, problem: Problem, threat: Threat, scenario: Scenario, strength: float) -> Row:
    draws = draw_samples(problem, study.runs, np.random.default_rng(study.seed))
    measured = stabilities(problem, scenario, draws)
    gap = measure_gap(problem, threat, strength, study.runs, study.seed)
    return {
        "threat": threat,
        "loss": problem.loss,
        "method": problem.method,
        **problem.columns(),
        "radius": problem.radius,
        "runs": len(measured),
        "measured": fmean(measured),
        "deviation": pstdev(measured),
        "upper_bound": problem.upper_bound(threat),
        "gap": gap.mean,
        "gap_ci95": gap.margin,
        "gap_strength": strength,
        **scenario._asdict(),
    }


def _construction_rows(construction: Construction) -> list[Row]:
    return [replay(construction)]


def _kappa_rows(study: Study, name: str, problem: Problem) -> list[Row]:
    """Empty where the aggregator does not take this f."""
    n, f, pipeline = problem.workers, problem.faulty, Pipeline(name)
    if n < pipeline.least_vectors(f):
        return []
    found = search_kappa(pipeline, n, f, study.generations, study.seed)
    row = {
        "aggregator": name,
        "workers": n,
        "faulty": f,
        "kappa_lower_bound": found,
        "unbounded": found > UNBOUNDED,
        "least_possible": bounds.least_kappa(n, f),
        "proven_upper_bound": bounds.smea_kappa(n, f) if name == "smea" else None,
    }
    return [row]
