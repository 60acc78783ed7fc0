"""`gtpd stability`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gtpd.errors import InputError
from gtpd.files import owning
from gtpd_lab.cli.commands import Out, interruptible, prepare_for_workers
from gtpd_lab.stability.problem import (
    LARGEST,
    MAX_SAMPLES,
    MAX_STEPS,
    MAX_WORKERS,
    SMALLEST,
    Problem,
    Threat,
    construct,
    known_constructions,
)
from gtpd_orchestrator.cli import Overrides

DEFAULT_OUT = Path("out/stability")
SIZES = "workers", "faulty", "threat", "samples", "steps", "step_size", "lipschitz"
STUDY_ONLY = "convexity", "generations", "seed"


def _in_range(option: typer.CallbackParam, value: float) -> float:
    # Not typer's own min and max, which let NaN through.
    if not SMALLEST <= value <= LARGEST:
        raise InputError(f"{option.opts[0]} {value:g}: use a number from {SMALLEST:g} to {LARGEST:g}")
    return value


def stability(
    context: typer.Context,
    run_file: Annotated[
        Path | None,
        typer.Argument(help="Measure this run's rule. Without one, the study.", metavar="[RUN.toml]"),
    ] = None,
    out: Out = DEFAULT_OUT,
    constructions_only: Annotated[
        bool, typer.Option("--constructions-only", help="Run only the two lower-bound constructions.")
    ] = False,
    workers: Annotated[int, typer.Option(min=3, max=MAX_WORKERS, help="n, faulty ones included.")] = 11,
    faulty: Annotated[int | None, typer.Option(min=0, help="f. [default: each below n/2]")] = None,
    threat: Annotated[Threat | None, typer.Option(help="Only this threat. [default: both]")] = None,
    samples: Annotated[int, typer.Option(min=1, max=MAX_SAMPLES, help="m, per worker.")] = Problem.samples,
    steps: Annotated[int, typer.Option(min=1, max=MAX_STEPS, help="T, the steps of a run.")] = Problem.steps,
    step_size: Annotated[float, typer.Option(callback=_in_range, help="γ.")] = Problem.step_size,
    lipschitz: Annotated[float, typer.Option(callback=_in_range, help="C.")] = Problem.lipschitz,
    convexity: Annotated[float, typer.Option(callback=_in_range, help="μ, when strongly convex.")] = 1.0,
    generations: Annotated[int, typer.Option(min=1, max=10_000, help="The length of each search.")] = 40,
    seed: Annotated[int, typer.Option(min=0, help="For the study's searches and draws.")] = 0,
    runs: Annotated[int, typer.Option(min=1, max=1000, help="Pairs of runs behind each mean.")] = 10,
    rules: Annotated[
        list[str] | None,
        typer.Option("--rule", help="With RUN.toml, this rule too. May be repeated.", metavar="NAME"),
    ] = None,
    overrides: Overrides = None,
    processes: Annotated[
        int | None, typer.Option(min=1, max=256, help="Runs at a time. [default: one per core]")
    ] = None,
) -> None:
    """Measure how far one honest sample moves the final loss, under Byzantine workers and under poisoning."""
    prepare_for_workers()
    # What needs torch is imported last in each branch, so that a refusal does not wait for it.
    with interruptible("stopped"):
        if run_file:
            _refuse(context, (*SIZES, *STUDY_ONLY, "constructions_only"), "with a run file; use --set")
            from gtpd_lab.stability.comparison import load_comparison

            comparison = load_comparison(run_file, overrides or (), rules or (), runs)
            from gtpd_lab.stability.pairs import run_comparison

            run_comparison(comparison, out, processes)
            return
        _refuse(context, ("rules", "overrides"), "without a run file; name one")
        threats = [threat] if threat else list(Threat)
        counts = range((workers + 1) // 2) if faulty is None else [faulty]
        problems = [Problem(workers, f, samples, steps, step_size, lipschitz) for f in counts]
        if constructions_only:
            _refuse(context, (*STUDY_ONLY, "runs"), "with --constructions-only; run the study")
            _constructions(threats, problems, out)
            return
        problems = [replace(problem, convexity=convexity) for problem in problems]
        from gtpd_lab.stability.study import Study, run_study

        run_study(Study(problems, threats, runs, generations, seed), out, processes)


def _refuse(context: typer.Context, names: Collection[str], where: str) -> None:
    """An option that would be ignored is a mistake."""
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source and source.name == "COMMANDLINE":
            raise InputError(f"{option.opts[0]}: has no effect {where}, or remove the option")


def _constructions(threats: list[Threat], problems: list[Problem], out: Path) -> None:
    # Of a range of f, those with a construction are run. One f alone, or a range with none, is refused.
    chosen = known_constructions(threats, problems) if len(problems) > 1 else []
    chosen = chosen or [construct(threat, problems[-1]) for threat in threats]
    from gtpd_lab.results import print_rows, write_rows
    from gtpd_lab.stability.descent import replay

    with owning(out):
        rows = list(map(replay, chosen))
        write_rows(out / "constructions.csv", rows)
    print_rows(rows, ("threat", "workers", "faulty", "measured", "expected", "upper_bound"), digits=8)
    print(f"Results: {out / 'constructions.csv'}")
