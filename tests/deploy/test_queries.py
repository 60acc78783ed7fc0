"""Every panel's and alert's query, put to a real Prometheus that scrapes a real attacked run.

The run is a Compose project as Compose reads it, with its commands run as local processes.
"""

import json
import math
import time
import urllib.parse
from collections import defaultdict

import pytest
import yaml

from gtpd.addresses import Reservation
from tests.commands import gtpd, run_file
from tests.deploy.programs import PROBE, ROOT, compose_services, fetch, output, running
from tests.deploy.runs import NAMES
from tests.deploy.stage import Stage
from tests.testbed import PATIENCE

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(600)]
ALERTS_FILE = ROOT / "deploy" / "prometheus" / "alerts.yml"
[GROUP] = yaml.safe_load(ALERTS_FILE.read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in GROUP["rules"] if "alert" in rule}
HONEST, ATTACKER = ("0", "1", "2", "3"), "4"
# As Grafana would fill them in.
VARIABLES = {"$job": "gtpd", "$agent": "0", "$__rate_interval": "20s"}


class Project:
    def __init__(self, stage, rule, attack, rounds=50_000):
        self.stage, self.rule = stage, rule
        path = run_file(
            stage.folder,
            rounds=rounds,
            certificate_days=7,
            network={"names": NAMES},
            task={"batch_size": 32, "split": "iid" if rule == "gt-pd-c" else "dirichlet"},
            rule={"name": rule},
            timing={"round_deadline": 5, "startup": 300},
            byzantine=[{"agents": [int(ATTACKER)], "attack": attack}],
        )
        gtpd("deploy", "compose", path, "--out", stage.folder)
        self._services = compose_services(stage.folder)
        stage.name("orchestrator", "orchestrator")
        for index in range(len(NAMES)):
            stage.name(index, f"agent-{index}")
            stage.name(index, f"metrics-{index}")

        config = yaml.safe_load(stage.resolved((stage.folder / "compose" / "prometheus.yml").read_text()))
        config |= {"global": dict.fromkeys(config["global"], "1s"), "rule_files": [str(ALERTS_FILE)]}
        (stage.folder / "prometheus.yml").write_text(json.dumps(config))
        self._address = stage.enter_context(Reservation("127.0.0.1:0", "test"))
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command.append(f"--web.listen-address={self._address}")
        stage.enter_context(running(command, stage.folder / "prometheus.log", cwd=stage.folder))

    def start(self, container):
        service = self._services[container if container == "orchestrator" else f"agent-{container}"]
        # An absolute source stays as it is.
        mounts = {volume["target"]: self.stage.folder / volume["source"] for volume in service["volumes"]}
        if container == "orchestrator":
            mounts["/invitations/"] = self.stage.folder / "invitation-"
        self.stage.start(container, service["command"], mounts, service.get("environment", ()))

    def invite(self):
        self.start("orchestrator")
        log = self.stage.folder / "orchestrator.log"
        self.stage.until(lambda: "Enrolling" in log.read_text(), "the invitations")

    def ask(self, query):
        for variable, value in VARIABLES.items():
            query = query.replace(variable, value)
        answer = fetch(f"http://{self._address}/api/v1/query?query={urllib.parse.quote(query)}")
        return [(row["metric"], float(row["value"][1])) for row in json.loads(answer)["data"]["result"]]

    def conditions(self):
        """Whom each alert's condition holds for, without its wait."""
        found = defaultdict(set)
        for alert, query in ALERTS.items():
            for labels, _ in self.ask(query):
                agent = labels.get("instance", "all").partition(":")[0][-1]
                found[alert.removeprefix("Gtpd")].add(agent + labels.get("neighbour", ""))
        return found

    def soon(self, check):
        """Scrapes lag behind the run, and its coins are random, so a check may take several tries."""
        deadline = time.monotonic() + PATIENCE

        def passes():
            try:
                check()
            except AssertionError, OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)
                return False
            return True

        self.stage.until(passes, "the check", 2 * PATIENCE)

    def expect(self, *unsure, **conditions):
        def check():
            assert {
                name: whom for name, whom in self.conditions().items() if name not in unsure
            } == conditions

        self.soon(check)

    def panels(self, name):
        """By title, and then by legend."""
        dashboard, shown = json.loads((ROOT / "deploy/grafana/dashboards" / f"{name}.json").read_text()), {}
        for variable in dashboard["templating"]["list"][1:]:
            series, label = variable["query"].removeprefix("label_values(").removesuffix(")").split(", ")
            assert VARIABLES[f"${label}"] in {labels[label] for labels, _ in self.ask(series)}
        for panel in dashboard["panels"]:
            rows = shown[panel["title"]] = {}
            for target in panel["targets"]:
                for labels, value in self.ask(target["expr"]):
                    legend = target.get("legendFormat", "").replace("{{", "{").replace("}}", "}")
                    rows[legend.format(**labels) or tuple(labels.values())] = value
            lacking = self.rule != "gt-pd-c" and "gt-pd-c only" in json.dumps(panel["fieldConfig"])
            assert bool(rows) != lacking, panel["title"]
            assert all(map(math.isfinite, rows.values())), panel["title"]
        return shown


def only(rows):
    [value] = rows.values()
    return value


def check_federation(panels):
    honest, attacker = NAMES[:4], NAMES[4]
    for title in ("Whose edges are kept", "Whose frames count"):
        assert panels[title].keys() == {(one, other) for one in honest for other in NAMES if one != other}
        for (_, neighbour), share in panels[title].items():
            assert share < 0.1 if neighbour == attacker else share > 0.3
    for title in ("Accuracy", "Training loss", "Rounds a second", "Traffic"):
        assert panels[title].keys() == set(honest)
        assert min(panels[title].values()) > 0
    assert [name for name, weight in panels["Weight of each agent"].items() if weight < 0.3] == [attacker]
    assert (only(panels["Agents up"]), only(panels["Distrusted agents"])) == (4, 1)
    assert only(panels["Worst accuracy"]) > 0.85
    assert only(panels["Discounted agents"]) == 1
    apart = only(panels["Do the agents agree?"])
    if shares := panels["Share of the weight"]:
        assert shares.pop(attacker) < 0.02 < 0.15 < min(shares.values())
        assert apart == pytest.approx(0, abs=1e-9)
        assert only(panels["In step"]) >= 4
        assert (only(panels["Signatures"]), only(panels["Members out"])) == (0, 0)
    else:
        assert 0 < apart < 0.1
    assert 0 < only(panels["Progress"]) < 1 < only(panels["Round"])
    assert panels["Agents"].keys() == {(agent, NAMES[int(agent)], "training") for agent in HONEST}
    assert ("0", "GtpdCertificateExpiring") in {row[:2] for row in panels["Alerts"]}


def check_agent(panels):
    neighbours, attacker = NAMES[1:], NAMES[4]
    assert [*panels["Name"], *panels["Phase"]] == [NAMES[0], "training"]
    assert only(panels["Neighbours connected"]) == 4
    assert 6 < only(panels["Certificate"]) / 86_400 < 7
    for title in ("Weight", "Trust", "Drops", "Staleness", "Missing frames"):
        assert panels[title].keys() == set(neighbours)
    for title in ("Scores", "Clip factors"):
        assert len(panels[title]) == 2 * len(neighbours)
    for title, worst in (("Trust", min), ("Drops", max), ("Scores", max), ("Clip factors", min)):
        assert worst(panels[title], key=panels[title].get).startswith(attacker)
    if shares := panels["Share of the weight"]:
        assert shares.keys() == {"this agent", *neighbours}
        assert sum(shares.values()) == pytest.approx(1, abs=0.05)
        assert panels["One model"]["members"] == 5
    assert panels["Where its time goes"].keys() >= {"gradient", "waiting", "combining"}
    assert panels["Evaluation"]["accuracy"] > 0.85
    assert panels["Rejected frames"] == {"all": 0}
    assert min(*panels["Traffic"].values(), only(panels["CPU"]), only(panels["Memory"])) > 0


@pytest.mark.parametrize(("rule", "attack"), [("gt-pd-c", "gaussian"), ("gt-pd-a", "sign-flip")])
def test_every_query_tells_the_truth_about_a_lone_start_an_attack_and_an_outage(tmp_path, rule, attack):
    with Stage(tmp_path) as stage:
        project = Project(stage, rule, attack)
        project.invite()
        output(*PROBE, f"{stage.address('orchestrator')}:7001")
        project.expect(AgentDown=set(HONEST))
        project.start(0)
        stage.until(lambda: "listening" in (tmp_path / "0.log").read_text(), "the first agent")
        project.expect(
            AgentDown={"1", "2", "3"}, Paused={"0"}, TooFewNeighbours={"0"}, CertificateExpiring={"0"}
        )
        # It stood still for one deadline before it said so.
        assert len(project.ask(f"count_over_time(({ALERTS['GtpdStalled']})[3m:500ms])")) == 1

        for index in range(1, 5):
            project.start(index)
        stage.until(
            lambda: all('"progress"' in (tmp_path / f"{n}.log").read_text() for n in HONEST),
            "an evaluation",
            300,
        )
        distrust = {agent + ATTACKER for agent in HONEST}
        # An honest agent with skewed data may be discounted for a while.
        unsure = [] if rule == "gt-pd-c" else ["NeighbourDiscounted"]
        project.expect(*unsure, NeighbourDistrusted=distrust, CertificateExpiring=set(HONEST))
        project.soon(lambda: check_federation(project.panels("federation")))
        project.soon(lambda: check_agent(project.panels("agent")))

        # With the attacker's frames they still have a quorum, so only one alert shows the danger.
        stage.stop(2, 3)
        left = {"0", "1"}
        outage = {"AgentDown": {"2", "3"}, "TooFewNeighbours": left, "CertificateExpiring": left}
        # This is beyond any rule's tolerance, so what the two make of each other is not known.
        project.expect("NeighbourDistrusted", "NeighbourDiscounted", "OwnDataDiscounted", **outage)
        assert project.conditions()["NeighbourDistrusted"] >= {agent + ATTACKER for agent in left}
        stage.stop(int(ATTACKER))
        project.expect(Paused=left, **outage)
        stage.stop(0, 1, "orchestrator")


def test_a_proof_and_the_signatures_reach_the_alerts_and_the_panels(tmp_path):
    with Stage(tmp_path) as stage:
        project = Project(stage, "gt-pd-c", "equivocate", rounds=100)
        project.invite()
        for index in range(5):
            project.start(index)
        stage.until(
            lambda: all('"finished"' in (tmp_path / f"{n}.log").read_text() for n in HONEST), "the end"
        )
        caught = {agent + ATTACKER for agent in HONEST}
        project.expect(MemberSignedTwice=caught, CertificateExpiring=set(HONEST))

        def check():
            panels = project.panels("federation")
            assert only(panels["Members out"]) == 1
            assert only(panels["Signatures"]) >= 4
            assert len(project.ask("count by (digest) (gtpd_model_info) == 4")) == 1

        project.soon(check)
        stage.stop(*range(5), "orchestrator")
