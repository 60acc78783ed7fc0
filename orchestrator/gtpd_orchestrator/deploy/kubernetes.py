"""Values for the chart deploy/helm/gtpd."""

import shlex
from pathlib import Path
from typing import Any

from gtpd.errors import InputError
from gtpd.tasks.settings import BUILT_IN_DATA
from gtpd_orchestrator.deploy.deployment import AgentContainer, Deployment
from gtpd_orchestrator.deploy.output import Output, to_yaml

CHART = "deploy/helm/gtpd"
CONFIG_MAP_BYTES = 1 << 20


def render(deployment: Deployment, out: Path, clone: Path | None) -> Output:
    if sum(len(text.encode()) for text in deployment.files.values()) > CONFIG_MAP_BYTES:
        raise InputError("the run's code is over a ConfigMap's 1 MiB; install most of it in an --image")
    built_in = deployment.run.task.shared().data in BUILT_IN_DATA
    agents = [_agent(container, built_in) for container in deployment.agents]
    federation = {
        "digest": deployment.digest,
        "agents": agents,
        "orchestratorFiles": [*deployment.orchestrator_files],
        "files": deployment.files,
    }
    install = ["helm", "install", "gtpd", str((clone or Path()) / CHART), "-f", str(out / "values.yaml")]
    steps = [f"Wrote {out / 'values.yaml'}."]
    if own := [
        (m.data, agent["data"]) for m, agent in zip(deployment.agents, agents, strict=True) if "data" in agent
    ]:
        steps.append(
            "Create these PersistentVolumeClaims, and copy each agent's data to that path inside its own:"
        )
        steps += [f"  {data['claim']}: /{data['path']}, from {path}" for path, data in own]
    steps += [
        "Push the images to a registry, then:",
        f"  {shlex.join(install)} --set image.registry=REGISTRY",
    ]
    return Output({"values.yaml": to_yaml({"federation": federation})}, "\n".join(steps))


def _agent(container: AgentContainer, built_in: bool) -> dict[str, Any]:
    agent: dict[str, Any] = {
        "index": container.index,
        "name": container.name,
        "neighbours": container.neighbours,
        "byzantine": container.byzantine,
        "options": container.options,
        "files": [*container.files],
    }
    if container.image:
        agent["image"] = container.image
    if container.data and built_in:
        # Each downloads its own copy.
        agent["options"] = [*container.options, "--data=/state/data"]
    elif container.data:
        agent["data"] = {"claim": f"gtpd-data-{container.index}", "path": container.data.name}
    return agent
