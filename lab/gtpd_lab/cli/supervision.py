"""One run of real daemons on this machine, watched to its end."""

import os
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch

# Imported before the launcher forks, so that no agent pays for it.
import gtpd.daemon.agent  # noqa: F401
from gtpd.cli.process import run_agent
from gtpd.daemon.options import AgentOptions
from gtpd.errors import InputError
from gtpd.plugins import parse_factory
from gtpd.rules.registry import make_rule
from gtpd.state.history import read_history
from gtpd.state.status import Status, current_status
from gtpd_lab.byzantine import real_attack, run_byzantine
from gtpd_lab.cli.launcher import Launch, agent_folder, launched
from gtpd_lab.outcome import Outcome
from gtpd_lab.progress import showing_progress
from gtpd_orchestrator.federation import Federation
from gtpd_orchestrator.manifest import RunManifest

REFRESH_SECONDS = 0.2


def train(manifest: RunManifest, out: Path, device: str) -> Outcome:
    """Starts, or resumes, whatever the run in `out` has left to do."""
    federation = manifest.federation()
    # A wrong plug-in is refused here, once, and not by every agent.
    make_rule(*federation.run.planned_rule())
    for group in federation.attackers.values():
        real_attack(group)
    if _unfinished(federation, out):
        with launched(manifest, out, partial(_agent_main, federation), device) as launch:
            _watch(launch, federation)
    else:
        _refuse_stale(federation, out)
        print("This run had already finished, so nothing was trained. These are its results.")
    histories = {agent: read_history(agent_folder(out, agent).history) for agent in federation.graph}
    return Outcome(federation, histories, _unfinished(federation, out))


def _refuse_stale(federation: Federation, out: Path) -> None:
    """Old results must not pass for those of new code or data."""
    for agent in federation.honest:
        sources, trained = federation.run.sources(agent), agent_folder(out, agent).history.stat().st_mtime
        for path in (sources.factory and parse_factory(sources.factory)[0], sources.data):
            if path and path.is_file() and path.stat().st_mtime > trained:
                raise InputError(
                    f"{path} has changed since the run in {out} finished; choose another --out folder to "
                    "train afresh, or raise rounds to train on"
                )


def _agent_main(federation: Federation, agent: int, options: AgentOptions) -> None:
    torch.set_num_threads(max(1, min(torch.get_num_threads(), os.cpu_count() or 1) // len(federation.graph)))
    if agent in federation.attackers:
        run_byzantine(options, federation.attackers[agent], federation.attackers.keys())
    else:
        run_agent(options)


def _watch(launch: Launch, federation: Federation) -> None:
    began = time.time()
    with showing_progress(federation.run.rounds) as show:
        while True:
            running = [agent for agent in federation.honest if launch.running(agent)]
            found = {agent: current_status(launch.folders[agent]) for agent in federation.honest}
            # What an earlier command left is not news.
            statuses = {agent: status for agent, status in found.items() if status and status.updated > began}
            show(list(statuses.values()))
            if not running or _stranded(running, statuses, federation.run.timing.round_deadline):
                return
            launch.sleep(REFRESH_SECONDS)


def _stranded(running: list[int], statuses: Mapping[int, Status], deadline: float) -> bool:
    """Whether others have gone, and all who are left are frozen or have nobody to hear."""
    gone = any(agent not in running for agent in statuses)
    left = [statuses.get(agent) for agent in running]
    return gone and all(not s or s.phase == "paused" or time.time() - s.updated > deadline + 1 for s in left)


def _unfinished(federation: Federation, out: Path) -> dict[int, str]:
    reasons = {}
    for agent in federation.honest:
        folder = agent_folder(out, agent)
        status = current_status(folder)
        if status is None:
            reasons[agent] = "never started"
        elif status.phase != "finished" or status.round < federation.run.rounds or not folder.model.exists():
            reasons[agent] = status.reason or f"{status.phase} after round {status.round}"
        elif not any(record.round == status.round for record in read_history(folder.history)):
            reasons[agent] = "its history is missing"
    return reasons
