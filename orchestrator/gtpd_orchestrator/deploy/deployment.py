"""A run as containers: what each is told and may read, on either platform."""

import ast
import hashlib
import json
import re
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w

from gtpd.config import read_text
from gtpd.errors import InputError
from gtpd.plugins import is_plugin, parse_factory, parse_plugin
from gtpd.rules.settings import DEFAULT_RULE
from gtpd_orchestrator.deploy.output import HEADER
from gtpd_orchestrator.federation import Federation
from gtpd_orchestrator.manifest import load_or_create
from gtpd_orchestrator.runfile import RunFile
from gtpd_orchestrator.sections import attack_options, image_name
from gtpd_orchestrator.task_section import AGENT

DOCKERFILE = "deploy/Dockerfile"
RUN_FILE = "run.toml"
# Each is a process with its own copy of torch, and a Helm release holds at most 1 MiB.
MAX_CONTAINERS = 256
# Where a container finds its files.
FILES = "/etc/gtpd"
# What can be both a module's name and a ConfigMap's key.
MODULE = re.compile(r"\w+", re.ASCII)


@dataclass
class Code:
    # "file.py:name" as the run file beside it says, or a built-in name.
    name: str
    files: dict[str, str] = field(default_factory=dict)
    # Packages beside the file that it imports. They are not copied.
    packages: list[Path] = field(default_factory=list)

    @property
    def argument(self) -> str:
        return f"{FILES}/{self.name}" if self.files else self.name


def plugin_code(name: str, file: str) -> Code:
    """A rule or an attack, which is one file. It is called `file` in the containers."""
    if not is_plugin(name):
        return Code(name)
    plugin = parse_plugin(name)
    return Code(f"{file}:{plugin.class_name}", {file: read_text(plugin.file)})


def task_code(factory: str) -> Code:
    """A task's file, and those beside it that it imports, however indirectly."""
    path, function = parse_factory(factory)
    file = path.name if MODULE.fullmatch(path.stem) else "gtpd-task.py"
    code, waiting = Code(f"{file}:{function}"), {file: path}
    while waiting:
        file, path = waiting.popitem()
        code.files[file] = read_text(path)
        for module in sorted(_imports(code.files[file], path)):
            sibling, package = path.with_name(f"{module}.py"), path.with_name(module)
            if MODULE.fullmatch(module) and sibling.is_file():
                if sibling.name not in code.files:
                    waiting[sibling.name] = sibling
            elif any(package.glob("*.py")) and package not in code.packages:
                code.packages.append(package)
    return code


def _imports(source: str, path: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}; correct the file") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}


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
    agents: list[AgentContainer]
    # Only the orchestrator may read the run file, which says who attacks.
    orchestrator_files: dict[str, str]
    # A hash of what may not change once the run has started.
    digest: str
    warnings: list[str]

    @property
    def files(self) -> dict[str, str]:
        own = {name: text for agent in self.agents for name, text in agent.files.items()}
        return self.orchestrator_files | own


def plan_deployment(run: RunFile, source: Path, image: str | None) -> Deployment:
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

    def container(index: int) -> AgentContainer:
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

    resolved = _resolved(federation, rule, task, attacks)
    return Deployment(
        run,
        [container(index) for index in sorted(federation.graph)],
        {RUN_FILE: _to_toml(resolved)} | rule.files,
        _digest(resolved, rule),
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


def _resolved(federation: Federation, rule: Code, task: Code, attacks: list[Code]) -> dict[str, Any]:
    """The run file without local paths, and with its graph and attackers listed: the generated files depend
    on them, so the orchestrator must not draw them again."""
    run = federation.run
    table = run.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"simulation"})
    table["network"] = {"agents": run.network.size, "edges": sorted(map(sorted, federation.graph.edges))}
    if run.network.names:
        table["network"]["names"] = run.network.names
    table["rule"]["name"] = rule.name
    # Only the orchestrator's volume knows whether the run began under an earlier default.
    if run.rule.is_consensus and not run.names_rule:
        del table["rule"]["name"]
    table["task"].pop("data_dir", None)
    table["task"] = {"factory": task.name} if task.files else table["task"] | {"data": run.task.shared().data}
    for number, group in enumerate(table["byzantine"]):
        # An image may change from one start to the next, which a manifest may not.
        for key in ("count", "image"):
            group.pop(key, None)
        agents = [agent for agent in sorted(federation.groups) if federation.groups[agent] == number]
        group |= {"agents": agents, "attack": attacks[number].name}
    return table


def _to_toml(resolved: dict[str, Any]) -> str:
    # On one line: tomli_w would take four for each edge.
    text = tomli_w.dumps(resolved | {"network": resolved["network"] | {"edges": "EDGES"}})
    return HEADER + text.replace('\nedges = "EDGES"\n', f"\nedges = {resolved['network']['edges']}\n", 1)


def _digest(resolved: dict[str, Any], rule: Code) -> str:
    """Without defaults, so that it stays the same when one is spelt out, or a later gtpd adds a key. The two
    default rules hash alike, since a file that names neither may be under either."""
    free: dict[str, Any] = {"rounds": True, "task": {"factory"}}
    run, name = RunFile.model_validate(resolved), rule.name
    if run.rule.is_consensus:
        run, name = run.under(DEFAULT_RULE), DEFAULT_RULE
    settings = run.model_dump(mode="json", exclude_defaults=True, exclude=free)
    return hashlib.sha256(json.dumps([settings, name, rule.files], sort_keys=True).encode()).hexdigest()[:16]


def find_clone(given: Path | None) -> Path | None:
    if given and not (given / DOCKERFILE).is_file():
        raise InputError(f"--source: {given} holds no {DOCKERFILE}; give the root of a clone of gtpd")
    # pip records the folder from which it installed a package.
    origin = urlsplit(json.loads(distribution("gtpd").read_text("direct_url.json") or "{}").get("url", ""))
    for folder in (given, Path(unquote(origin.path)) if origin.scheme == "file" else None, Path()):
        if folder and (folder / DOCKERFILE).is_file() and (folder / "agent" / "gtpd").is_dir():
            return folder.resolve()
    return None
