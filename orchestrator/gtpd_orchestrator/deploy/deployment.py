"""A run as containers: what each is told and may read, on either platform."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from gtpd.errors import InputError
from gtpd_orchestrator.deploy.code import FILES, Code, plugin_code, task_code
from gtpd_orchestrator.deploy.output import HEADER
from gtpd_orchestrator.federation import Federation
from gtpd_orchestrator.manifest import load_or_create
from gtpd_orchestrator.runfile import RunFile
from gtpd_orchestrator.sections import attack_options, image_name
from gtpd_orchestrator.task_section import AGENT

RUN_FILE = "run.toml"
# Each is a process with its own copy of torch, and a Helm release holds at most 1 MiB.
MAX_CONTAINERS = 256


@dataclass(frozen=True)
class AgentContainer:
    index: int
    name: str
    neighbours: list[int]
    byzantine: bool
    image: str | None  # the user's own
    options: list[str]  # of `gtpd agent` or `gtpd byzantine`, beside those that the platform decides
    files: dict[str, str]
    data: Path | None  # on this machine


@dataclass(frozen=True)
class Deployment:
    run: RunFile
    members: list[AgentContainer]
    # Only the orchestrator may read the run file, which says who attacks.
    orchestrator_files: dict[str, str]
    # Of what may not change once the run has started.
    digest: str
    warnings: list[str]

    @property
    def files(self) -> dict[str, str]:
        own = {name: text for member in self.members for name, text in member.files.items()}
        return self.orchestrator_files | own


def lay_out_containers(run: RunFile, source: Path, image: str | None) -> Deployment:
    if run.network.size > MAX_CONTAINERS:
        raise InputError(
            f"{source}: network.agents: gtpd deploy starts at most {MAX_CONTAINERS}; lower it, or run "
            "gtpd orchestrate and let each site start its own"
        )
    if run.task.is_table and AGENT not in run.task.data:
        raise InputError(
            f"{source}: task.data: each container needs a table of its own; name them, as in "
            'data = "sites/{agent}.csv"'
        )
    try:
        image = image and image_name(image)
    except ValueError as error:
        raise InputError(f"--image: {error}") from None
    # A file is no state folder, so this is always a new manifest.
    federation = load_or_create(run, source, source).federation()
    rule = plugin_code(run.rule.name, "gtpd-rule.py")
    attacks = [plugin_code(group.attack, f"gtpd-attack-{n}.py") for n, group in enumerate(run.byzantine)]
    task = task_code(run.task.factory) if run.task.factory else Code("")
    shared = [f"--rounds={run.rounds}"]
    shared += [f"--rule={FILES}/{file}" for file in rule.files]
    shared += [f"--task={task.argument}"] if task.files else []

    def member(index: int) -> AgentContainer:
        options, files = shared, rule.files | task.files
        if group := federation.attackers.get(index):
            attack = attacks[federation.groups[index]]
            accomplices = federation.attackers.keys() & set(federation.graph[index])
            moved = group.model_copy(update={"attack": attack.argument})
            options = shared + attack_options(moved, accomplices)
            files |= attack.files
        return AgentContainer(
            index=index,
            name=run.network.name(index),
            neighbours=sorted(federation.graph[index]),
            byzantine=group is not None,
            image=group.image if group else image,
            options=options,
            files=files,
            data=run.sources(index).data,
        )

    settled = _settled(federation, rule, task, attacks)
    return Deployment(
        run,
        [member(index) for index in sorted(federation.graph)],
        {RUN_FILE: _to_toml(settled)} | rule.files,
        _digest(settled, rule),
        [
            *federation.warnings(),
            *(
                f"the task imports {path}, which is not copied; install it in an --image"
                for path in task.packages
            ),
            *(
                f"byzantine[{number}] loads the task in gtpd's own image, and cannot start if the task needs "
                f"a library from {image}; give the group an image, built FROM gtpd-byzantine"
                for number, group in enumerate(run.byzantine)
                if image and task.files and group.size and not group.image
            ),
        ],
    )


def _settled(federation: Federation, rule: Code, task: Code, attacks: list[Code]) -> dict[str, Any]:
    """The run file with no path of this machine's, and nothing left to chance: the manifests depend on its
    graph and on who attacks."""
    run = federation.run
    table = run.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"simulation"})
    table["network"] = {"agents": run.network.size, "edges": sorted(map(sorted, federation.graph.edges))}
    if run.network.names:
        table["network"]["names"] = run.network.names
    table["rule"]["name"] = rule.name
    table["task"].pop("data_dir", None)
    table["task"] = {"factory": task.name} if task.files else table["task"] | {"data": run.task.shared().data}
    for number, group in enumerate(table["byzantine"]):
        # An image may change from one start to the next, which a manifest may not.
        for key in ("count", "image"):
            group.pop(key, None)
        agents = [agent for agent, home in sorted(federation.groups.items()) if home == number]
        group |= {"agents": agents, "attack": attacks[number].name}
    return table


def _to_toml(settled: dict[str, Any]) -> str:
    # On one line: tomli_w would take four for each edge.
    text = tomli_w.dumps(settled | {"network": settled["network"] | {"edges": "EDGES"}})
    return HEADER + text.replace('\nedges = "EDGES"\n', f"\nedges = {settled['network']['edges']}\n", 1)


def _digest(settled: dict[str, Any], rule: Code) -> str:
    """Without defaults, so that it stays the same when one is spelt out, or a later gtpd adds a key."""
    free: dict[str, Any] = {"rounds": True, "task": {"factory"}}
    run = RunFile.model_validate(settled).model_dump(mode="json", exclude_defaults=True, exclude=free)
    return hashlib.sha256(json.dumps([run, rule.name, rule.files], sort_keys=True).encode()).hexdigest()[:16]
