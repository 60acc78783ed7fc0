"""`gtpd report`: one outcome from the folders that a run's sites hand in. None of them is trusted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_high

import networkx as nx

from gtpd.config import load_document
from gtpd.errors import InputError
from gtpd.limits import MAX_AGENTS
from gtpd.plan import Plan
from gtpd.state.folder import StateFolder
from gtpd.state.history import Record, read_history
from gtpd.tasks.settings import FACTORY, SPLIT_TABLE
from gtpd_lab.outcome import Outcome, best_certificate
from gtpd_orchestrator.federation import Federation
from gtpd_orchestrator.runfile import RunFile
from gtpd_orchestrator.sections import Byzantine, Network
from gtpd_orchestrator.task_section import TaskSection
from gtpd_orchestrator.topology import Graph

# Ten times the history of an agent with the most neighbours.
MAX_FILE_BYTES = 32 << 20


def merge_results(paths: Sequence[Path]) -> Outcome:
    plans, histories, folders = _read(paths)
    if not histories:
        raise InputError(
            f"{paths[0]}: no agent has recorded a round yet; report again once they have trained"
        )
    first = next(iter(plans.values()))
    graph: Graph = nx.empty_graph(first.agents)
    graph.add_edges_from((index, other.index) for index, plan in plans.items() for other in plan.neighbours)
    unfinished = {
        agent: f"its history ends at round {history[-1].round} of {plans[agent].rounds}"
        for agent, history in histories.items()
        if history[-1].round < plans[agent].rounds
    }
    federation = Federation(_run(plans), graph, {})
    certificate = best_certificate(
        first.run, ((StateFolder(folders[n]).model, histories[n]) for n in histories)
    )
    if certificate and len(certificate.manifest.members) != first.agents:
        certificate = None
    outcome = Outcome(federation, histories, unfinished, staged=False, certificate=certificate)
    return replace(outcome, federation=replace(federation, groups=dict.fromkeys(outcome.discounted, 0)))


def _read(paths: Sequence[Path]) -> tuple[dict[int, Plan], dict[int, list[Record]], dict[int, Path]]:
    plans: dict[int, Plan] = {}
    folders: dict[int, Path] = {}
    histories = {}
    for path in (found for given in paths for found in sorted(given.glob("agents/*/")) or [given]):
        folder = StateFolder(path)
        plan = _read_plan(folder)
        for agent, other in list(plans.items())[:1]:
            if _shared_settings(plan) != _shared_settings(other):
                raise InputError(
                    f"{path} and {folders[agent]} are from different runs; give one run's folders"
                )
        if not folders.setdefault(plan.index, path).samefile(path):
            raise InputError(f"{path} and {folders[plan.index]} both hold agent {plan.index}; leave one out")
        plans[plan.index] = plan
        # A staged attacker records no model.
        records = {r.round: r for r in read_history(folder.history) if r.decision_sketch}
        if not all(_fits(record, plan) for record in records.values()):
            raise InputError(f"{folder.history} does not fit {folder.plan}; ask that site for both again")
        if records:
            histories[plan.index] = [records[round] for round in sorted(records)]
    return plans, histories, folders


def _fits(record: Record, plan: Plan) -> bool:
    neighbours = {neighbour.index for neighbour in plan.neighbours}
    return (
        0 < record.round <= plan.rounds
        and {*record.edges, *record.out, *record.shares.keys() - {plan.index}} <= neighbours
        and all(share >= 0 for share in record.shares.values())
        and 0 <= (record.bytes_sent or 0) < 1 << 63
        and bool(re.fullmatch("[0-9a-f]{64}|", record.model_digest or ""))
    )


def _read_plan(folder: StateFolder) -> Plan:
    for path in (folder.plan, folder.history):
        if not path.is_file():
            raise InputError(
                f"{folder.path} holds no {path.name}; give each site's folder, with the {folder.plan.name} "
                f"and {folder.history.name} from its agent's --state folder"
            )
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB; ask for it again")
    plan = load_document(folder.plan, Plan)
    if not max(plan.index, *(neighbour.index for neighbour in plan.neighbours)) < plan.agents <= MAX_AGENTS:
        raise InputError(f"{folder.plan} is damaged: its agents do not add up; ask that site for it again")
    return plan


def _shared_settings(plan: Plan) -> object:
    return plan.run, plan.agents, plan.seed, plan.task, plan.rule, plan.training


def _run(plans: Mapping[int, Plan]) -> RunFile:
    """As much of the run file as plans tell. No plan says who attacked."""
    first = next(iter(plans.values()))
    names = {each.index: each.name for plan in plans.values() for each in plan.neighbours}
    names |= {index: plan.name for index, plan in plans.items()}
    network = Network.model_construct(
        names=[names.get(index, f"agent-{index}") for index in range(first.agents)],
        edges=[(index, other.index) for index, plan in plans.items() for other in plan.neighbours],
    )
    local = {FACTORY: {"factory": FACTORY}, SPLIT_TABLE: {"data": "one table"}}.get(first.task.data, {})
    return RunFile.model_construct(
        rounds=median_high(plan.rounds for plan in plans.values()),
        network=network,
        task=TaskSection().model_copy(update=dict(first.task) | local),
        rule=first.rule,
        training=first.training,
        byzantine=[Byzantine.model_construct(attack="distrusted")],
    )
