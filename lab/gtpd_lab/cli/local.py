"""`gtpd run` from end to end: check, train, and say what came of it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from gtpd.config import load_document, read_toml
from gtpd.errors import InputError, naming
from gtpd.files import owning
from gtpd.plan import Plan
from gtpd.rules.registry import RULES
from gtpd.rules.settings import RuleSettings
from gtpd.state.folder import StateFolder
from gtpd.tasks.datasets import load_dataset
from gtpd.tasks.splits import split_rows
from gtpd_lab.drafts import check_tables, with_columns
from gtpd_lab.outcome import Outcome
from gtpd_lab.report.words import describe
from gtpd_lab.results import announce, check_finished, write_results
from gtpd_orchestrator.manifest import RunManifest, load_or_create, read_manifest
from gtpd_orchestrator.runfile import RunFile, load_run, parse_run

DEMO = Path(__file__).with_name("demo.toml")
DEMO_COMPARISONS = ("gt-pd-l", "gt")
# Each is a process with its own streams; gtpd simulate goes further.
MAX_LOCAL_AGENTS = 256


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
        run = with_columns(_with_earlier_columns(run, out), aloud=True)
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
    """A run keeps the columns that were drafted when it began, though its tables may have grown."""
    earlier = read_manifest(out / "orchestrator")
    if run.task.columns or not earlier or earlier.run.task.label != run.task.label:
        return run
    return run.model_copy(update={"task": run.task.model_copy(update={"columns": earlier.run.task.columns})})


def _train(manifest: RunManifest, out: Path, device: str) -> Outcome:
    federation = manifest.federation()
    print(f"\n{describe(federation)}", flush=True)
    for warning in federation.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    # Only now, so that no error waits for torch.
    from gtpd_lab.cli.supervision import train

    return train(manifest, out, device)
