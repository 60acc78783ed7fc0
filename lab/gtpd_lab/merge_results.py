"""`gtpd report`: one outcome from the folders that a run's sites hand in. None of them is trusted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median, median_high

import networkx as nx

from gtpd.config import load_document
from gtpd.errors import InputError
from gtpd.limits import MAX_AGENTS
from gtpd.plan import Plan
from gtpd.state.folder import StateFolder
from gtpd.state.history import Record, read_history
from gtpd.tasks.settings import FACTORY, SPLIT_TABLE
from gtpd_lab.outcome import Outcome
from gtpd_orchestrator.federation import Federation
from gtpd_orchestrator.runfile import RunFile
from gtpd_orchestrator.sections import Byzantine, Network
from gtpd_orchestrator.task_section import TaskSection
from gtpd_orchestrator.topology import Graph

# Ten times the history of an agent with the most neighbours.
MAX_FILE_BYTES = 32 << 20
# An agent is called distrusted if most who report on it gave it less than this share of the usual weight.
DISTRUSTED_BELOW = 0.5


def merge_results(paths: Sequence[Path]) -> Outcome:
    plans, histories = _read(paths)
    if not histories:
        raise InputError(
            f"{paths[0]}: no agent has recorded a round yet; report again once they have trained"
        )
    graph: Graph = nx.empty_graph(next(iter(plans.values())).agents)
    graph.add_edges_from((index, other.index) for index, plan in plans.items() for other in plan.neighbours)
    unfinished = {
        agent: f"its history ends at round {history[-1].round} of {plans[agent].rounds}"
        for agent, history in histories.items()
        if history[-1].round < plans[agent].rounds
    }
    federation = Federation(_run(plans), graph, {})
    outcome = Outcome(federation, histories, unfinished, staged=False)
    return replace(outcome, federation=replace(federation, groups=dict.fromkeys(_distrusted(outcome), 0)))


def _read(paths: Sequence[Path]) -> tuple[dict[int, Plan], dict[int, list[Record]]]:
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
        neighbours = {neighbour.index for neighbour in plan.neighbours}
        # A staged attacker records no model.
        records = {r.round: r for r in read_history(folder.history) if r.decision_sketch}
        if any(not 0 < round <= plan.rounds or r.edges.keys() - neighbours for round, r in records.items()):
            raise InputError(f"{folder.history} does not fit {folder.plan}; ask that site for both again")
        if records:
            histories[plan.index] = [records[round] for round in sorted(records)]
    return plans, histories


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
    return plan.run, plan.agents, plan.seed, plan.task, plan.rule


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
        byzantine=[Byzantine.model_construct(attack="distrusted")],
    )


def _distrusted(outcome: Outcome) -> list[int]:
    """By medians, so that one site cannot mark an agent that others also report on."""
    given = defaultdict(list)
    for (_, sender), stats in outcome.second_half.items():
        if stats.heard > 0:
            given[sender].append(stats.total_weight / stats.heard)
    weights = {sender: median_high(listed) for sender, listed in given.items()}
    usual = median(weights.values()) if weights else 0.0
    return [sender for sender, weight in weights.items() if weight < DISTRUSTED_BELOW * usual]
