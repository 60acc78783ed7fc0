"""The images, and the root's docker-compose.yml, on a real engine. Grafana's image cannot be had offline."""

import json
import os
import shutil
import signal
import urllib.parse
from functools import partial

import pytest
import yaml

from gtpd_orchestrator.deploy.compose import PROMETHEUS_IMAGE
from tests.commands import gtpd
from tests.deploy.engine import BASE, engine
from tests.deploy.programs import ROOT, output
from tests.deploy.runs import NAMES, run_with_own_code
from tests.testbed import until

pytestmark = [pytest.mark.docker, pytest.mark.timeout(2400)]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
HONEST, ATTACKERS = (
    [
        int(name.removeprefix("agent-"))
        for name, service in SERVICES.items()
        if service.get("command", [""])[0] == role
    ]
    for role in ("agent", "byzantine")
)
# Debian's Prometheus, started as the makers' image starts theirs.
STAND_IN = f"""FROM {BASE}
COPY prometheus /bin/prometheus
RUN install -d -o nobody /prometheus
USER nobody
CMD ["/bin/prometheus", "--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
"""


@pytest.fixture(scope="module")
def docker(tmp_path_factory):
    context = tmp_path_factory.mktemp("prometheus")
    shutil.copy(shutil.which("prometheus"), context)
    (context / "Dockerfile").write_text(STAND_IN)
    with engine() as docker:
        docker("build", "--tag", PROMETHEUS_IMAGE, context)
        yield docker


def test_up_builds_trains_contains_the_attack_survives_a_kill_and_goes_down(docker):
    compose = partial(docker, "compose", cwd=ROOT)
    compose("up", "--wait", *(name for name in SERVICES if name != "grafana"))

    def inside(agent, *command, **options):
        return compose("exec", "-T", f"agent-{agent}", *command, **options)

    def status(agent):
        return json.loads(inside(agent, "cat", "/state/status.json"))

    def container(agent):
        return json.loads(docker("inspect", compose("ps", "--all", "--quiet", f"agent-{agent}").strip()))[0]

    def ask(query):
        url = f"http://127.0.0.1:9090/api/v1/query?query={urllib.parse.quote(query)}"
        answer = output("nsenter", "--net", "--target", docker.pid, "curl", "-sS", "--noproxy", "*", url)
        return json.loads(answer)["data"]["result"]

    def doubted():
        alerts = ask('ALERTS{alertname=~"GtpdNeighbour(Distrusted|Discounted)", alertstate="firing"}')
        return {(int(alert["metric"]["agent"]), int(alert["metric"]["neighbour"])) for alert in alerts}

    until(lambda: doubted() == {(h, a) for h in HONEST for a in ATTACKERS}, "the alerts", 900)
    until(lambda: len(ask("gtpd_accuracy_ratio > 0.85")) == len(HONEST), "learning", 900)

    victim, witness = HONEST[:2]
    for agent in (victim, ATTACKERS[0]):
        assert inside(agent, "id", "-u").strip() == "10001"
        assert "Read-only file system" in inside(agent, "touch", "/opt/gtpd/x", fails=True)
        secrets = inside(
            agent, "sh", "-c", "find / -xdev -name key.pem; ls /invitation* /etc/gtpd 2>&1; true"
        )
        assert secrets.split()[-1] == "invitation.toml"
        assert "key.pem" not in secrets
        assert "run.toml" not in secrets
        assert f"agent = {agent}\n" in inside(agent, "cat", "/invitation/invitation.toml")
    knock = f"import socket; socket.create_connection(('agent-{victim}', 9100), 5)"
    assert "ConnectionRefusedError" in inside(ATTACKERS[0], "python", "-c", knock, fails=True)

    compose("stop", "orchestrator")
    before = status(victim)["round"]
    os.kill(container(victim)["State"]["Pid"], signal.SIGKILL)
    until(lambda: container(victim)["RestartCount"] == 1, "the restart")
    until(lambda: container(victim)["State"]["Health"]["Status"] == "healthy", "its health", 300)
    goal = status(witness)["round"] + 100
    until(lambda: status(victim)["round"] > goal > before, "catching up", 300)
    assert '"resuming"' in inside(victim, "cat", "/state/agent.log")
    [view] = [view for view in status(witness)["neighbours"] if view["index"] == victim]
    assert view["streams"] > 1
    until(lambda: not ask(f'gtpd_neighbour_trust_ratio{{neighbour="{victim}"}} < 0.5'), "trust", 300)

    compose("stop")
    assert [agent for agent in HONEST + ATTACKERS if container(agent)["State"]["ExitCode"]] == []
    compose("down", "--volumes")
    assert not docker("ps", "--all", "--quiet") + docker("volume", "ls", "--quiet")


def test_each_image_holds_only_its_own_part(docker):
    docker("compose", "build", cwd=ROOT)
    packages = ("gtpd", "gtpd_orchestrator", "gtpd_lab", "torch")
    script = f"import importlib.util as u; print(*(name for name in {packages} if u.find_spec(name)))"
    expected = {
        "orchestrator": "gtpd gtpd_orchestrator",
        f"agent-{HONEST[0]}": "gtpd torch",
        f"agent-{ATTACKERS[0]}": " ".join(packages),
    }
    for service, held in expected.items():
        image = SERVICES[service]["image"]
        assert docker("run", "--rm", "--entrypoint=python", image, "-c", script).strip() == held
        assert ("byzantine" in docker("run", "--rm", "--read-only", image)) == ("gtpd_lab" in held)
        print(image, int(docker("inspect", "--format={{.Size}}", image)) // 10**6, "MB")


def test_a_users_code_and_data_train_then_train_on_and_another_run_is_refused(docker, tmp_path):
    path, out = run_with_own_code(tmp_path / "$run: one"), tmp_path / "stack"
    compose, agents = partial(docker, "compose", cwd=out), [f"agent-{n}" for n in range(5)]

    def finished(rounds):
        shown = json.loads(compose("exec", "-T", "agent-0", "gtpd", "status", "--state=/state", "--json"))
        return shown if (shown["phase"], shown["round"]) == ("finished", rounds) else None

    for rounds in (60, 120):
        gtpd("deploy", "compose", path, "--out", out, "--set", f"rounds={rounds}")
        compose("up", "--wait", *agents)
        status = until(partial(finished, rounds), "the end", 300)
        assert (status["name"], status["rule"]) == (NAMES[0], "MyRule")
        assert status["metrics"]["error"] < 0.5
    assert compose("exec", "-T", "agent-0", "ls", "/data") == f"{NAMES[0]}.txt\n"
    assert '"resuming"' in compose("logs", "agent-0")
    compose("cp", "agent-0:/state/model", tmp_path / "model")
    assert (tmp_path / "model" / "model.safetensors").exists()

    gtpd("deploy", "compose", path, "--out", out, "--set", "rounds=120", "--set", "seed=1")
    compose("up", "--wait", *agents, fails=True)
    assert "seed is now 1" in compose("logs", "orchestrator")
    compose("down", "--volumes")
