"""A Compose project: the orchestrator, one service for each agent, Prometheus and Grafana."""

import hashlib
import shlex
import stat
from collections.abc import Collection, Iterable
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from gtpd.errors import InputError
from gtpd.tasks import idx
from gtpd.tasks.datasets import SOURCES
from gtpd_orchestrator.deploy.clone import DOCKERFILE
from gtpd_orchestrator.deploy.code import FILES
from gtpd_orchestrator.deploy.deployment import RUN_FILE, AgentContainer, Deployment
from gtpd_orchestrator.deploy.output import Output, to_yaml
from gtpd_orchestrator.deploy.services import (
    METRICS_PORT,
    Paths,
    Service,
    confined,
    grafana,
    literal,
    prometheus,
    scrape_config,
)

# Beside docker-compose.yml. A read-only container can be given a file only from the disk.
FOLDER = "compose"
AGENT_PORT, ORCHESTRATOR_PORT = 7000, 7400
# The images' HEALTHCHECK asks here.
HEALTH = "--health=127.0.0.1:7001"
# In memory, and the images' user's alone. A new volume on disk would belong to root.
INVITATION_VOLUME = {"driver_opts": {"type": "tmpfs", "device": "tmpfs", "o": "uid=10001,mode=0700,size=1m"}}


def render(layout: Deployment, out: Path, clone: Path | None) -> Output:
    if clone is None:
        raise InputError("Compose builds the images from a clone of gtpd; name yours with --source DIR")
    paths, members = Paths(out.resolve(), clone), layout.members
    warnings = _check_data(layout)
    scraping = to_yaml(scrape_config([_metrics_address(m) for m in members if not m.byzantine]))
    images = _Images(paths)
    services = {
        "orchestrator": images.ours("orchestrator") | _orchestrator(layout, paths),
        **{f"agent-{member.index}": images.of(member) | _agent(member, paths) for member in members},
        "prometheus": prometheus(paths, paths.out / FOLDER / "prometheus.yml") | _digest([scraping]),
        "grafana": grafana(paths),
    }
    volumes: dict[str, Any] = {"orchestrator": {}, "prometheus": {}}
    for member in members:
        volumes |= {f"state-{member.index}": {}, f"invitation-{member.index}": INVITATION_VOLUME}
    project = {"services": services, "networks": {"default": {}, "monitoring": {}}, "volumes": volumes}
    return Output(
        {
            "docker-compose.yml": to_yaml(project),
            f"{FOLDER}/prometheus.yml": scraping,
            **{f"{FOLDER}/{name}": text for name, text in layout.files.items()},
        },
        f"Wrote {out / 'docker-compose.yml'}. Start it, then open http://localhost:3000:\n"
        f"  cd {shlex.quote(str(out))} && docker compose up",
        warnings,
    )


def _check_data(layout: Deployment) -> list[str]:
    """Raises if data is missing, and says what the containers could not read."""
    paths = list(dict.fromkeys(member.data for member in layout.members if member.data))
    if source := SOURCES.get(layout.run.task.shared().data):
        # Fetched once, here, since the containers may only read it.
        paths += idx.locate(paths[0], source)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check task.data")
    # A task may read anything in its folder. One example from each is enough.
    closed = (
        next(filter(_is_closed, chain([path], () if source else path.rglob("*"))), None) for path in paths
    )
    return [
        f"containers run as another user, who cannot read {example}; allow that with "
        f"chmod {'' if source else '-R '}o+rX {shlex.quote(str(path))}"
        for path, example in zip(paths, closed, strict=True)
        if example
    ]


def _is_closed(path: Path) -> bool:
    needed = stat.S_IROTH | (stat.S_IXOTH if path.is_dir() else 0)
    return path.exists() and path.stat().st_mode & needed != needed


class _Images:
    """Only the first service to use an image builds it: several builds of one name race each other."""

    def __init__(self, paths: Paths) -> None:
        self._context = paths.spelt(paths.clone)
        self._built: set[str] = set()

    def of(self, member: AgentContainer) -> Service:
        target = "byzantine" if member.byzantine else "agent"
        return {"image": member.image} if member.image else self.ours(target)

    def ours(self, target: str) -> Service:
        service: Service = {"image": f"gtpd-{target}:{version('gtpd')}", "pull_policy": "never"}
        if target not in self._built:
            self._built.add(target)
            # Without a value, an argument comes from the environment if it is set there.
            arguments = ["GTPD_BASE_IMAGE", "GTPD_TORCH_INDEX"]
            service["build"] = {
                "context": self._context,
                "dockerfile": DOCKERFILE,
                "target": target,
                "args": arguments,
            }
        return service


def _orchestrator(layout: Deployment, paths: Paths) -> Service:
    return {
        "command": [
            "orchestrate",
            f"{FILES}/{RUN_FILE}",
            "--state=/state",
            f"--listen=0.0.0.0:{ORCHESTRATOR_PORT}",
            f"--advertise=orchestrator:{ORCHESTRATOR_PORT}",
            f"--addresses=agent-{{agent}}:{AGENT_PORT}",
            "--deliver=file:/invitations/{agent}/invitation.toml",
            HEALTH,
        ],
        "volumes": [
            "orchestrator:/state",
            *(f"invitation-{member.index}:/invitations/{member.index}" for member in layout.members),
            *_files(layout.orchestrator_files, paths),
        ],
        **_digest(layout.orchestrator_files.values()),
        **confined(),
    }


def _agent(member: AgentContainer, paths: Paths) -> Service:
    index = member.index
    command = [
        "byzantine" if member.byzantine else "agent",
        "--invite=/invitation/invitation.toml",
        "--state=/state",
        f"--listen=0.0.0.0:{AGENT_PORT}",
        HEALTH,
        "--stay",
        *member.options,
    ]
    volumes = [f"state-{index}:/state", f"invitation-{index}:/invitation:ro", *_files(member.files, paths)]
    networks: dict[str, Any] = {"default": {}}
    if member.data:
        target = literal(f"/data/{member.data.name}")
        command.append(f"--data={target}")
        volumes.append(paths.mounted(member.data, target))
    if not member.byzantine:
        # Bound to its address on that network alone, so an attacker cannot watch how far it is trusted.
        command += [f"--metrics={_metrics_address(member)}", "--deny-file=/state/deny.txt"]
        networks["monitoring"] = {"aliases": [f"metrics-{index}"]}
    return {
        "command": command,
        # They all share one machine's cores.
        "environment": {"OMP_NUM_THREADS": "1"},
        "depends_on": {"orchestrator": {"condition": "service_healthy"}},
        # For the last checkpoint, when all stop at once.
        "stop_grace_period": "1m",
        "networks": networks,
        "volumes": volumes,
        **_digest(member.files.values()),
        **confined(),
    }


def _digest(texts: Collection[str]) -> Service:
    """Compose replaces a container whose definition has changed, and does not look into its files."""
    digest = hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
    return {"labels": {"gtpd.files": digest}} if texts else {}


def _files(names: Iterable[str], paths: Paths) -> list[str | dict[str, Any]]:
    return [paths.mounted(paths.out / FOLDER / name, f"{FILES}/{name}") for name in names]


def _metrics_address(member: AgentContainer) -> str:
    return f"metrics-{member.index}:{METRICS_PORT}"
