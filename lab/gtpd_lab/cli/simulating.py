"""`gtpd simulate` from end to end."""

import gc
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.progress import Progress

from gtpd.errors import InputError, naming
from gtpd.files import owning, write_atomically, writing
from gtpd_lab.cli.launcher import agent_folder
from gtpd_lab.drafts import check_tables, with_columns
from gtpd_lab.outcome import Outcome
from gtpd_lab.report.words import describe
from gtpd_lab.results import announce, write_results
from gtpd_orchestrator.federation import Federation, lay_out
from gtpd_orchestrator.runfile import load_run

# Marks a folder as a simulation's, which a later one may replace.
MARK = "simulation.json"


def simulate_once(path: Path, overrides: Sequence[str], out: Path, device: str = "cpu") -> None:
    run = load_run(path, overrides)
    if (out / "orchestrator").exists() or ((out / "agents").exists() and not (out / MARK).exists()):
        raise InputError(f"--out {out}: holds agents that no simulation made; choose another folder")
    with naming(path):
        federation = lay_out(with_columns(run, aloud=True))
    if run.task.is_table:
        check_tables(federation)
    print(describe(federation), flush=True)
    for warning in federation.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    with owning(out):
        with naming(path):
            outcome = _train(federation, out, device)
        write_results(outcome, out)
    announce([outcome], out)


def _train(federation: Federation, out: Path, device: str) -> Outcome:
    # Only now, so that a slip in the file does not wait for torch.
    from gtpd.state.model import save_model
    from gtpd_lab.simulation.engine import simulate

    # Or each full collection, and the one at exit, would walk all of torch.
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
