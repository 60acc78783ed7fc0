"""A Compose project: the orchestrator, one service for each agent, Prometheus and Grafana."""

import hashlib
import os
import shlex
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from gtpd.errors import InputError
from gtpd.tasks import idx
from gtpd.tasks.datasets import SOURCES
from gtpd_orchestrator.deploy.deployment import DOCKERFILE, FILES, RUN_FILE, AgentContainer, Deployment
from gtpd_orchestrator.deploy.output import Output, to_yaml

AGENT_PORT, ORCHESTRATOR_PORT = 7000, 7400
# The images' HEALTHCHECK asks here.
HEALTH = "--health=127.0.0.1:7001"
# A tmpfs that only the images' user can read. A new volume on disk would belong to root.
INVITATION_VOLUME = {"driver_opts": {"type": "tmpfs", "device": "tmpfs", "o": "uid=10001,mode=0700,size=1m"}}
Service = dict[str, Any]
METRICS_PORT = 9100
PROMETHEUS_IMAGE = "prom/prometheus:v3.5.0"
GRAFANA_IMAGE = "grafana/grafana:12.1.1"
GRAFANA_FILES = {
    "grafana.ini": "/etc/grafana/grafana.ini",
    "datasource.yml": "/etc/grafana/provisioning/datasources/gtpd.yml",
    "provider.yml": "/etc/grafana/provisioning/dashboards/gtpd.yml",
    "dashboards": "/etc/grafana/dashboards",
}


def literal(text: str) -> str:
    """Escapes `$`, which Compose would read as a variable."""
    return text.replace("$", "$$")


@dataclass(frozen=True)
class Paths:
    out: Path
    clone: Path

    @property
    def files(self) -> Path:
        """Where the mounted files go, within `out`. A read-only container can get a file only from disk."""
        return Path("deploy/compose" if self.out == self.clone else "compose")

    def reference(self, path: Path) -> str:
        """`path` as the project names it: relative if both are inside `out`, or inside the clone."""
        together = any(all(p.is_relative_to(top) for p in (path, self.out)) for top in (self.out, self.clone))
        relative = os.path.relpath(path, self.out)
        return literal((relative if relative.startswith(".") else f"./{relative}") if together else str(path))

    def mounted(self, path: Path, target: str) -> dict[str, Any]:
        mount = {"type": "bind", "source": self.reference(path), "target": target, "read_only": True}
        # Without this, Compose hands the engine source:target, which a colon in either would break.
        return mount | {"bind": {"create_host_path": False}}


def render(deployment: Deployment, out: Path, clone: Path | None) -> Output:
    if clone is None:
        raise InputError("Compose builds the images from a clone of gtpd; name yours with --source DIR")
    paths, agents = Paths(out.resolve(), clone), deployment.agents
    warnings = _check_data(deployment)
    scraping = to_yaml(scrape_config([_metrics_address(m) for m in agents if not m.byzantine]))
    images = _Images(paths)
    services = {
        "orchestrator": images.ours("orchestrator") | _orchestrator(deployment, paths),
        **{f"agent-{agent.index}": images.of(agent) | _agent(agent, paths) for agent in agents},
        "prometheus": prometheus(paths, paths.out / paths.files / "prometheus.yml") | _digest([scraping]),
        "grafana": grafana(paths),
    }
    volumes: dict[str, Any] = {"orchestrator": {}, "prometheus": {}}
    for agent in agents:
        volumes |= {f"state-{agent.index}": {}, f"invitation-{agent.index}": INVITATION_VOLUME}
    project = {"services": services, "networks": {"default": {}, "monitoring": {}}, "volumes": volumes}
    return Output(
        {
            "docker-compose.yml": to_yaml(project),
            f"{paths.files}/prometheus.yml": scraping,
            **{f"{paths.files}/{name}": text for name, text in deployment.files.items()},
        },
        f"Wrote {out / 'docker-compose.yml'}. Start it, then open http://localhost:3000:\n"
        f"  cd {shlex.quote(str(out))} && docker compose up",
        warnings,
    )


def _check_data(deployment: Deployment) -> list[str]:
    """Raises if data is missing, and says what the containers could not read."""
    paths = list(dict.fromkeys(agent.data for agent in deployment.agents if agent.data))
    if source := SOURCES.get(deployment.run.task.shared().data):
        # Fetched once, here, since the containers may only read it.
        paths += idx.locate(paths[0], source)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check task.data")
    # A task may read anything in its folder. One example from each is enough.
    unreadable = (
        next(filter(_is_unreadable, chain([path], () if source else path.rglob("*"))), None) for path in paths
    )
    return [
        f"containers run as another user, who cannot read {example}; allow that with "
        f"chmod {'' if source else '-R '}o+rX {shlex.quote(str(path))}"
        for path, example in zip(paths, unreadable, strict=True)
        if example
    ]


def _is_unreadable(path: Path) -> bool:
    needed = stat.S_IROTH | (stat.S_IXOTH if path.is_dir() else 0)
    return path.exists() and path.stat().st_mode & needed != needed


class _Images:
    """Only the first service to use an image builds it: several builds of one name race each other."""

    def __init__(self, paths: Paths) -> None:
        self._context = paths.reference(paths.clone)
        self._built: set[str] = set()

    def of(self, agent: AgentContainer) -> Service:
        target = "byzantine" if agent.byzantine else "agent"
        return {"image": agent.image} if agent.image else self.ours(target)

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


def _orchestrator(deployment: Deployment, paths: Paths) -> Service:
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
            *(f"invitation-{agent.index}:/invitations/{agent.index}" for agent in deployment.agents),
            *_files(deployment.orchestrator_files, paths),
        ],
        **_digest(deployment.orchestrator_files.values()),
        **hardened(),
    }


def _agent(agent: AgentContainer, paths: Paths) -> Service:
    index = agent.index
    command = [
        "byzantine" if agent.byzantine else "agent",
        "--invite=/invitation/invitation.toml",
        "--state=/state",
        f"--listen=0.0.0.0:{AGENT_PORT}",
        HEALTH,
        "--stay",
        *agent.options,
    ]
    volumes = [f"state-{index}:/state", f"invitation-{index}:/invitation:ro", *_files(agent.files, paths)]
    networks: dict[str, Any] = {"default": {}}
    if agent.data:
        target = literal(f"/data/{agent.data.name}")
        command.append(f"--data={target}")
        volumes.append(paths.mounted(agent.data, target))
    if not agent.byzantine:
        # Bound to its address on that network alone, so an attacker cannot watch how far it is trusted.
        command += [f"--metrics={_metrics_address(agent)}", "--deny-file=/state/deny.txt"]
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
        **_digest(agent.files.values()),
        **hardened(),
    }


def _digest(texts: Collection[str]) -> Service:
    """Compose replaces a container whose definition has changed, and does not look into its files."""
    digest = hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
    return {"labels": {"gtpd.files": digest}} if texts else {}


def _files(names: Iterable[str], paths: Paths) -> list[str | dict[str, Any]]:
    return [paths.mounted(paths.out / paths.files / name, f"{FILES}/{name}") for name in names]


def _metrics_address(agent: AgentContainer) -> str:
    return f"metrics-{agent.index}:{METRICS_PORT}"


def hardened(*scratch: str) -> Service:
    return {
        "read_only": True,
        "tmpfs": [f"{folder}:mode=1777" for folder in ("/tmp", *scratch)],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
        "restart": "on-failure",
    }


def scrape_config(targets: list[str]) -> dict[str, Any]:
    return {
        "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "gtpd", "static_configs": [{"targets": targets}]}],
    }


def prometheus(paths: Paths, config: Path) -> Service:
    return {
        "image": PROMETHEUS_IMAGE,
        "ports": ["127.0.0.1:${GTPD_PROMETHEUS_PORT:-9090}:9090"],
        "networks": ["monitoring"],
        "volumes": [
            "prometheus:/prometheus",
            paths.mounted(config, "/etc/prometheus/prometheus.yml"),
            paths.mounted(paths.clone / "deploy/prometheus/alerts.yml", "/etc/prometheus/alerts.yml"),
        ],
        **hardened(),
    }


def grafana(paths: Paths) -> Service:
    folder = paths.clone / "deploy/grafana"
    return {
        "image": GRAFANA_IMAGE,
        "ports": ["127.0.0.1:${GTPD_GRAFANA_PORT:-3000}:3000"],
        "networks": ["monitoring"],
        "environment": {"PROMETHEUS_URL": "http://prometheus:9090"},
        "volumes": [paths.mounted(folder / name, target) for name, target in GRAFANA_FILES.items()],
        **hardened("/var/lib/grafana"),
    }
