"""`gtpd run` and `gtpd simulate` from end to end: check, train, and write the results."""

import gc
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.progress import Progress

from gtpd.config import load_document, read_toml
from gtpd.errors import InputError, naming
from gtpd.files import owning, write_atomically, writing
from gtpd.plan import Plan
from gtpd.rules.registry import RULES
from gtpd.rules.settings import RuleSettings
from gtpd.state.folder import StateFolder
from gtpd.tasks.datasets import load_dataset
from gtpd.tasks.splits import split_rows
from gtpd_lab.drafts import check_tables, with_columns
from gtpd_lab.outcome import Outcome
from gtpd_lab.report.words import describe
from gtpd_lab.results import agent_folder, announce, check_finished, warn, write_results
from gtpd_orchestrator.federation import Federation, lay_out
from gtpd_orchestrator.manifest import RunManifest, load_or_create, read_manifest
from gtpd_orchestrator.runfile import RunFile, load_run, parse_run

DEMO = Path(__file__).parents[1] / "demo.toml"
DEMO_COMPARISONS = ("gt-pd-l", "gt")
# Each is a process with its own streams; gtpd simulate goes further.
MAX_LOCAL_AGENTS = 256
# Marks a folder as a simulation's, which a later one may replace.
MARK = "simulation.json"


def run_once(path: Path, overrides: Sequence[str], out: Path, device: str) -> None:
    manifest = _checked(load_run(path, overrides), path, out)
    with owning(out):
        outcome = _train(manifest, out, device)
        write_results(outcome, out)
    announce([outcome], out)
    check_finished(outcome, out)


def run_demo(overrides: Sequence[str], out: Path, device: str) -> None:
    """The demo's run, and the same again under other rules, each in a subfolder."""
    run = parse_run(read_toml(DEMO), overrides, source="the demo", folder=Path())
    manifest = _checked(run, "the demo", out)
    common = run.rule.model_dump(include=set(RuleSettings.model_fields) - {"compression"})
    with owning(out):
        outcome = _train(manifest, out, device)
        others = []
        for name in DEMO_COMPARISONS:
            if name != run.rule.name:
                other = run.model_copy(update={"rule": RULES[name].settings(**common | {"name": name})})
                others.append(_train(_checked(other, "the demo", out / name), out / name, device))
                write_results(others[-1], out / name)
        write_results(outcome, out, others)
    announce([outcome, *others], out)
    check_finished(outcome, out)


def _checked(run: RunFile, source: str | Path, out: Path) -> RunManifest:
    """Finds whatever is wrong before anything is written or started."""
    if run.network.size > MAX_LOCAL_AGENTS:
        raise InputError(
            f"{source}: network.agents: {run.network.size} agents are over gtpd run's limit of "
            f"{MAX_LOCAL_AGENTS} processes; use fewer, or gtpd simulate"
        )
    with naming(source):
        run = with_columns(_with_earlier_columns(run, out), verbose=True)
    manifest = load_or_create(run, source, out / "orchestrator")
    for path in out.glob("agents/*/"):
        folder = StateFolder(path)
        planned = load_document(folder.plan, Plan).run if folder.plan.exists() else None
        if planned != manifest.id and (planned or folder.history.exists()):
            raise InputError(f"{path} is from another run, or a simulation; choose another --out folder")
    if run.task.is_table:
        check_tables(manifest.federation())
    # A factory runs in the agents alone: it may start threads, and they are forked from this process.
    elif not run.task.factory:
        dataset = load_dataset(run.task.data, run.task.data_dir)
        split_rows(dataset.train.labels, run.network.size - len(manifest.groups), run.task, run.seed)
    return manifest


def _with_earlier_columns(run: RunFile, out: Path) -> RunFile:
    """A run keeps the columns that were drafted when it began, whatever a draft would say now."""
    earlier = read_manifest(out / "orchestrator")
    if run.task.columns or not earlier or earlier.run.task.label != run.task.label:
        return run
    return run.model_copy(update={"task": run.task.model_copy(update={"columns": earlier.run.task.columns})})


def _train(manifest: RunManifest, out: Path, device: str) -> Outcome:
    federation = manifest.federation()
    print(f"\n{describe(federation)}", flush=True)
    warn(federation.warnings())
    # Only now, so that no error waits for torch.
    from gtpd_lab.cli.supervision import train

    return train(manifest, out, device)


def simulate_once(path: Path, overrides: Sequence[str], out: Path, device: str = "cpu") -> None:
    run = load_run(path, overrides)
    if (out / "orchestrator").exists() or ((out / "agents").exists() and not (out / MARK).exists()):
        raise InputError(f"--out {out}: holds agents that no simulation made; choose another folder")
    with naming(path):
        federation = lay_out(with_columns(run, verbose=True))
    if run.task.is_table:
        check_tables(federation)
    print(describe(federation), flush=True)
    warn(federation.warnings())
    with owning(out):
        with naming(path):
            outcome = _simulate(federation, out, device)
        write_results(outcome, out)
    announce([outcome], out)


def _simulate(federation: Federation, out: Path, device: str) -> Outcome:
    # Only now, so that a mistake in the file does not wait for torch.
    from gtpd.state.model import save_model
    from gtpd_lab.simulation.engine import simulate

    # Otherwise each full garbage collection, and the one at exit, would walk all of torch.
    gc.freeze()
    run = federation.run
    with Progress(transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("rounds", total=run.rounds)
        result = simulate(federation, device=device, progress=lambda round: bar.update(task, completed=round))

    write_atomically(out / MARK, run.model_dump_json(indent=2) + "\n")
    with writing(out):
        if (out / "agents").exists():
            shutil.rmtree(out / "agents")
    for agent, history in result.histories.items():
        folder = agent_folder(out, agent)
        write_atomically(folder.history, "".join(record.model_dump_json() + "\n" for record in history))
        if not result.diverged:
            save_model(folder.model, result.weights(agent), result.tasks.card)
    reason = f"the run diverged in round {result.diverged}; lower rule.step_size, or use a more robust rule"
    return Outcome(
        federation, result.histories, dict.fromkeys(federation.honest if result.diverged else (), reason)
    )
