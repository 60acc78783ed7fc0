"""What `gtpd deploy` writes, and the generated files that are committed."""

import json
import os
import re
import shutil
import sys
import tomllib
from importlib.metadata import version

import pytest
import yaml

from gtpd.errors import InputError
from gtpd_orchestrator.deploy import compose, kubernetes
from gtpd_orchestrator.deploy.deployment import plan_deployment
from gtpd_orchestrator.federation import lay_out
from gtpd_orchestrator.manifest import load_or_create
from gtpd_orchestrator.runfile import load_run
from tests.commands import gtpd, refusal, run_file
from tests.deploy.programs import CHART, ROOT, output
from tests.deploy.runs import NAMES, run_with_own_code
from tests.tasks.idx_files import write_dataset

STALE = "run `make deploy-files`"


def rendered(platform, path, out, image=None):
    return platform.render(plan_deployment(load_run(path), path, image), out, ROOT)


def services_of(path, image=None):
    return yaml.safe_load(rendered(compose, path, path.parent, image).files["docker-compose.yml"])["services"]


def mounts(service):
    """Each target's source."""
    pairs = (
        v.split(":")[:2] if isinstance(v, str) else (v["source"], v["target"]) for v in service["volumes"]
    )
    return {target: source for source, target in pairs}


@pytest.mark.parametrize(("platform", "out"), [(compose, ROOT), (kubernetes, CHART / "demo")])
def test_the_committed_demo_is_what_the_command_writes(platform, out):
    for name, text in rendered(platform, ROOT / "deploy" / "demo.toml", out).files.items():
        assert (out / name).read_text() == text, STALE


def test_the_committed_dashboards_are_what_the_generator_writes(tmp_path):
    output(sys.executable, "-B", ROOT / "deploy/grafana/generate.py", tmp_path)
    made, kept = (
        {p.name: p.read_text() for p in f.iterdir()} for f in (tmp_path, ROOT / "deploy/grafana/dashboards")
    )
    assert made == kept, STALE
    for text in made.values():
        places = [panel["gridPos"] for panel in json.loads(text)["panels"]]
        cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
        assert len(cells) == len(set(cells)) == 24 * (1 + max(y for _, y in cells))


def test_the_chart_and_compose_name_the_same_versions():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("gtpd")
    monitoring = yaml.safe_load((CHART / "values.yaml").read_text())["monitoring"]
    assert monitoring["prometheusImage"] == compose.PROMETHEUS_IMAGE
    assert monitoring["grafanaImage"] == compose.GRAFANA_IMAGE


def test_wheels_take_torch_from_the_same_index_as_the_images():
    def index(**environment):
        plan = output("make", "--dry-run", "wheels", cwd=ROOT, env={"PATH": os.environ["PATH"]} | environment)
        return re.findall(r'--index-url "(.*)" torch', plan)

    assert (
        index()
        == re.findall(r"ARG GTPD_TORCH_INDEX=(.+/cpu)", (ROOT / "deploy/Dockerfile").read_text())
        != []
    )
    assert index(GTPD_TORCH_INDEX="file:///mine") == ["file:///mine"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")
def test_every_alert_passes_its_promtool_test_and_has_a_paragraph():
    folder = ROOT / "deploy" / "prometheus"
    output("promtool", "test", "rules", folder / "alerts_test.yml")
    alerts = set(re.findall(r"- alert: (\w+)", (folder / "alerts.yml").read_text()))
    cases = [
        case
        for test in yaml.safe_load((folder / "alerts_test.yml").read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == alerts
    assert set(re.findall(r"^\*\*(Gtpd\w+)", (ROOT / "docs/operations.md").read_text(), re.M)) == alerts


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")
def test_the_alerts_panel_has_a_row_for_each_agent_that_is_down(tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/dashboards/federation.json").read_text())["panels"]
    [query] = [p["targets"][0]["expr"].replace("$job", "gtpd") for p in panels if p["title"] == "Alerts"]
    rows = [{"labels": f'{{alertname="GtpdAgentDown", instance="{n}"}}', "value": 1} for n in "ab"]
    test = {
        "interval": "1m",
        "input_series": [{"series": f'up{{job="gtpd", instance="{n}"}}', "values": "0x10"} for n in "ab"],
        "promql_expr_test": [{"expr": query, "eval_time": "10m", "exp_samples": rows}],
    }
    rules = [str(ROOT / "deploy/prometheus/alerts.yml")]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": rules, "tests": [test]}))
    output("promtool", "test", "rules", tmp_path / "test.yml")


def test_each_container_sees_only_what_is_its_own(tmp_path):
    project = services_of(run_with_own_code(tmp_path))
    code = {"/etc/gtpd/gtpd-rule.py", "/etc/gtpd/gtpd-task.py", "/etc/gtpd/scale.py"}
    for index, name in enumerate(NAMES):
        seen, data = mounts(project[f"agent-{index}"]), f"{name}.txt".replace("$", "$$")
        assert (seen.pop("/state"), seen.pop("/invitation")) == (f"state-{index}", f"invitation-{index}")
        assert seen.pop(f"/data/{data}") == f"./sites/{data}"
        assert seen.keys() == code | ({"/etc/gtpd/gtpd-attack-0.py"} if index == 4 else set())
    assert not [target for target in mounts(project["orchestrator"]) if target.startswith("/data")]
    assert "monitoring" not in project["agent-4"]["networks"]
    for service in project.values():
        assert service["read_only"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))


def test_the_orchestrator_is_given_the_same_run_with_no_local_path(tmp_path):
    path = run_file(
        tmp_path,
        seed=5,
        network={"agents": 12, "degree": 7},
        task={"data": "mnist", "model": "mlp"},
        rule={"name": "gt-pd-l", "lambda": 3},
        byzantine=[{"count": 2, "attack": "alie", "image": "mine:1"}, {"count": 0}, {"start_round": 9}],
    )
    values = yaml.safe_load(rendered(kubernetes, path, tmp_path).files["values.yaml"])["federation"]
    assert str(tmp_path) not in str(values)
    (tmp_path / "settled.toml").write_text(values["files"]["run.toml"])
    given, settled = (
        lay_out(load_run(path)),
        load_or_create(load_run(tmp_path / "settled.toml"), "", tmp_path).federation(),
    )
    assert settled.groups == given.groups
    for agent in values["agents"]:
        assert settled.plan(agent["index"]) == given.plan(agent["index"])
        assert agent["neighbours"] == sorted(given.graph[agent["index"]])
        assert agent.get("image") == ("mine:1" if given.groups.get(agent["index"]) == 0 else None)


def test_each_site_mounts_its_own_table_and_the_orchestrator_only_knows_the_columns(tmp_path):
    names = ["east", "north", "west"]
    for name in names:
        (tmp_path / f"{name}.csv").write_text("dose,outcome\n1,well\n")
    columns = {
        "dose $mg": {"type": "number", "centre": 1.5, "scale": 2.0},
        "outcome": {"type": "class", "shares": {"ill": 0.25, "well": 0.75}},
    }
    path = run_file(tmp_path, task={"data": "{agent}.csv", "label": "outcome", "columns": columns})
    project = services_of(path)
    for index, name in enumerate(names):
        service = project[f"agent-{index}"]
        assert [source for source in mounts(service).values() if ".csv" in source] == [f"./{name}.csv"]
        assert f"--data=/data/{name}.csv" in service["command"]
    values = yaml.safe_load(rendered(kubernetes, path, tmp_path).files["values.yaml"])["federation"]
    assert values["agents"][2]["data"] == {"claim": "gtpd-data-2", "path": "west.csv"}
    (tmp_path / "settled.toml").write_text(values["files"]["run.toml"])
    assert lay_out(load_run(tmp_path / "settled.toml")).plan(1) == lay_out(load_run(path)).plan(1)


def test_users_images_are_never_built_and_ours_only_once(tmp_path):
    groups = [{"agents": [0], "image": "attacker:1"}, {"agents": [1, 2]}]
    project = services_of(run_file(tmp_path, byzantine=groups), "honest:2")
    assert [project[f"agent-{n}"]["image"] for n in (0, 3)] == ["attacker:1", "honest:2"]
    assert [s["build"]["target"] for s in project.values() if "build" in s] == ["orchestrator", "byzantine"]


def test_attackers_that_may_lack_the_tasks_libraries_are_reported(tmp_path):
    def reported(path, image):
        warnings = plan_deployment(load_run(path), path, image).warnings
        return [warning.split()[0] for warning in warnings if "FROM gtpd-byzantine" in warning]

    groups = [{"agents": [3], "image": "attacker:1"}, {"agents": [4]}, {"count": 0}]
    path = run_with_own_code(tmp_path, byzantine=groups)
    assert reported(path, "honest:2") == ["byzantine[1]"]
    assert reported(path, None) == reported(run_file(tmp_path, byzantine=groups), "honest:2") == []


def test_a_changed_run_file_replaces_the_orchestrator_so_that_it_can_refuse(tmp_path):
    one, other = (services_of(run_file(tmp_path, seed=seed)) for seed in (1, 2))
    assert [name for name in one if one[name] != other[name]] == ["orchestrator"]


def test_the_digest_follows_the_run_and_not_its_length_paths_or_images(tmp_path):
    def digest(*changes, image=None):
        return plan_deployment(load_run(path, changes), path, image).digest

    path = run_with_own_code(tmp_path)
    first, moved = digest(), (tmp_path / "moved.py")
    moved.write_text("def make(agent): ...")
    free = (
        "rounds=99",
        "seed=0",
        f"task.factory={moved}:make",
        "task.data=other/{agent}",
        "byzantine.image=a",
    )
    assert digest(*free, image="b") == first
    fixed = (
        "seed=1",
        "byzantine.agents=[3]",
        "rule.step_size=0.1",
        "network.edges=[[0,1],[1,2],[2,3],[3,4]]",
    )
    assert first not in map(digest, fixed)
    with (tmp_path / "my_rule.py").open("a") as file:
        file.write("# edited")
    assert digest() != first


@pytest.mark.parametrize(
    ("table", "released", "fresh"),
    [
        ({}, "60606a25b3ac5c69", "gt-pd-c"),
        ({"network": {"agents": 4}, "byzantine": [{"count": 1}]}, "dbb86e57e787c9b2", "gt-pd-c"),
        ({"rule": {"compression": "int8", "step_size": 0.1}}, "4977e0c9c58f19f0", "gt-pd-c"),
        ({"network": {"agents": 3, "topology": "ring"}}, "e9ce14c14dabfd3c", "gt-pd-a"),
    ],
)
def test_files_made_again_keep_a_released_deployment_under_its_rule(tmp_path, table, released, fresh):
    """The digests are those that release 0.1 put on its volumes, when gt-pd-a was the only default."""

    def orchestrated(*changes):
        deployment = plan_deployment(load_run(path, changes), path, None)
        assert deployment.digest == released
        (tmp_path / "settled.toml").write_text(deployment.files["run.toml"])
        return load_or_create(load_run(tmp_path / "settled.toml"), "", tmp_path)

    path = run_file(tmp_path, **table)
    assert orchestrated().run.rule.name == fresh
    orchestrated("rule.name=gt-pd-a").save(tmp_path)
    assert orchestrated("rounds=700").run.rule.name == "gt-pd-a"


def test_data_that_a_container_could_not_use_is_reported(tmp_path):
    write_dataset(tmp_path / "idx")
    (tmp_path / "idx").chmod(0o700)
    path = run_file(tmp_path, task={"data": "mnist", "data_dir": "idx"})
    assert "chmod" in rendered(compose, path, tmp_path).warnings[0]
    assert mounts(services_of(path)["agent-0"])["/data/idx"] == "./idx"

    path = run_with_own_code(tmp_path)
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "net.py").touch()
    (tmp_path / "scale.py").write_text("from models.net import SLOPE")
    assert "models, which is not copied" in plan_deployment(load_run(path), path, None).warnings[-1]
    (tmp_path / "sites" / "y.txt").unlink()
    with pytest.raises(InputError, match=r"y\.txt: no such file"):
        rendered(compose, path, tmp_path)


@pytest.mark.parametrize(("name", "mode"), [("part/rows", 0o600), ("part", 0o744)])
def test_what_is_closed_inside_a_tasks_folder_is_reported(tmp_path, name, mode):
    folder = tmp_path / "records"
    (folder / "part").mkdir(parents=True)
    (folder / "part" / "rows").touch()
    (folder / "dangling").symlink_to("nowhere")
    output("chmod", "-R", "o+rX", folder)
    path = run_with_own_code(tmp_path, task={"factory": "my task.py:make", "data": "records"})
    assert not rendered(compose, path, tmp_path).warnings
    (folder / name).chmod(mode)
    [warning] = rendered(compose, path, tmp_path).warnings
    assert f"cannot read {folder / name}; allow that with chmod -R" in warning


def test_the_path_expected_inside_each_claim_is_printed(tmp_path):
    path = run_with_own_code(tmp_path, task={"factory": "my task.py:make", "data": "sites"})
    assert f"gtpd-data-3: /sites, from {tmp_path}/sites" in rendered(kubernetes, path, tmp_path).next_steps


@pytest.mark.parametrize(
    ("table", "image", "complaint"),
    [
        ({"byzantine": [{"image": "a b"}]}, None, "not the name of an image"),
        ({}, "$(x)", "--image"),
        ({"byzantine": [{"attack": "mole"}]}, None, "only a simulation"),
        ({"network": {"agents": 300, "degree": 4}}, None, "at most 256"),
        ({"task": {"data": "all.csv", "label": "y"}}, None, "a table of its own"),
        ({"task": {"data": "{agent}.csv", "label": "y"}}, None, "gtpd schema"),
        ({"task": {"factory": "absent.py:make"}}, None, "absent.py: No such file"),
    ],
)
def test_what_cannot_be_deployed_is_refused(tmp_path, table, image, complaint):
    with pytest.raises(InputError, match=complaint):
        rendered(kubernetes, run_file(tmp_path, **table), tmp_path, image)


def test_the_command_rewrites_its_own_files_and_nobody_elses(tmp_path):
    path, out = run_file(tmp_path), tmp_path / "out"
    gtpd("deploy", "compose", path, "--out", out, umask=0o077)
    assert "docker compose up" in gtpd("deploy", "compose", path, "--out", out, "--set", "rounds=7").stdout
    settled = out / "compose" / "run.toml"
    assert tomllib.loads(settled.read_text())["rounds"] == 7
    assert settled.stat().st_mode & 0o777 == 0o644
    (out / "docker-compose.yml").write_text("services: {}")
    assert "was not written by gtpd deploy" in refusal("deploy", "compose", path, "--out", out)
