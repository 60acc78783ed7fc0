"""The chart, installed by Helm on a real control plane."""

import base64
import json

import pytest

from gtpd_orchestrator.delivery import ACCOUNT_VARIABLE
from tests.commands import gtpd, run_file
from tests.deploy.cluster import control_plane
from tests.deploy.programs import CHART, PROBE, output
from tests.deploy.runs import NAMES, run_with_own_code
from tests.deploy.stage import Stage, status_in

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(600)]
COMPONENT = "app.kubernetes.io/component"
UNWATCHED = "--set=monitoring.bundled=false"
REUSE, STOP = "--reset-then-reuse-values", "--set=orchestrator.running=false"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_a_bare_install_is_admitted_as_restricted_and_scheduled(cluster):
    namespace = cluster.restricted_namespace("demo")
    refused = cluster.run("kubectl", "-n", namespace, "run", "plain", "--image=x", fails=True)
    assert "violates PodSecurity" in refused
    assert "port-forward deployment/trial-grafana" in cluster.helm("install", namespace)
    pods = cluster.pods(namespace, 8 + 3, lambda pod: pod["spec"].get("nodeName"))
    images = [pod["spec"]["containers"][0]["image"].partition(":")[0] for pod in pods.values()]
    assert [images.count(f"gtpd-{name}") for name in ("agent", "byzantine", "orchestrator")] == [6, 2, 1]
    assert len(cluster.get(namespace, "persistentvolumeclaims")) == 9
    headless = cluster.get(namespace, "services")["trial"]["spec"]
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)


def test_another_run_is_kept_off_a_releases_volumes(cluster, tmp_path):
    path = run_file(tmp_path, network={"agents": 4}, byzantine=[{"agents": [3]}])
    for folder, changes in (("same", ()), ("other", ("--set", "byzantine.agents=[0]"))):
        gtpd("deploy", "kubernetes", path, "--out", tmp_path / folder, *changes)
    same, other = (f"--values={tmp_path}/{folder}/values.yaml" for folder in ("same", "other"))
    namespace = cluster.restricted_namespace("kept")
    # As when gt-pd-a was the only default. The files made since then name no rule, and are the same run.
    gtpd("deploy", "kubernetes", path, "--out", tmp_path / "released", "--set", "rule.name=gt-pd-a")
    cluster.helm("install", namespace, f"--values={tmp_path}/released/values.yaml", UNWATCHED)
    # A pod is made after its claim.
    cluster.pods(namespace, 5)

    def specs():
        kinds = ("statefulsets", "networkpolicies")
        return [made["spec"] for kind in kinds for made in cluster.get(namespace, kind).values()]

    cluster.helm("upgrade", namespace, REUSE, same)
    before = specs()
    assert "which means the demo" in cluster.helm("upgrade", namespace, STOP, fails=True)
    assert "the run has changed" in cluster.helm("upgrade", namespace, REUSE, other, fails=True)
    assert specs() == before
    cluster.run("helm", "install", "beside", CHART, "-n", namespace, other, "--dry-run=server")
    cluster.run("helm", "uninstall", "trial", "-n", namespace)
    assert "holds another run" in cluster.helm("install", namespace, other, fails=True)
    cluster.helm("install", namespace, same, "--dry-run=server")


def test_a_site_takes_a_new_invitation_and_never_becomes_the_demo(cluster):
    namespace = cluster.restricted_namespace("site")
    cluster.helm("install", namespace, "--set=site.invitation=first", UNWATCHED)
    cluster.pods(namespace, 1)
    assert "which means the demo" in cluster.helm("upgrade", namespace, UNWATCHED, fails=True)
    cluster.helm("upgrade", namespace, REUSE, "--set=site.invitation=reissued")
    assert cluster.get(namespace, "statefulsets").keys() == {"trial-agent"}


def admitted(cluster, namespace, component, port):
    """The components that may call it, as the API server evaluates its policy's selectors."""
    policy = cluster.get(namespace, "networkpolicies")[f"trial-{component}"]["spec"]
    callers = set()
    for rule in policy["ingress"]:
        for peer in rule["from"] if rule["ports"][0]["port"] == port else ():
            selector = peer["podSelector"]
            terms = [f"{key}={value}" for key, value in selector["matchLabels"].items()]
            for term in selector.get("matchExpressions", ()):
                terms.append(f"{term['key']} in ({','.join(term['values'])})")
            pods = cluster.get(namespace, "pods", "--selector", ",".join(terms))
            callers |= {pod["metadata"]["labels"][COMPONENT] for pod in pods.values()}
    return callers


def start(stage, cluster, container, pod, data=None, environment=()):
    """Lays out the pod's volumes from what the API server holds, and runs its command."""
    namespace, mounts = pod["metadata"]["namespace"], {}
    [spec] = pod["spec"]["containers"]
    for volume in pod["spec"]["volumes"]:
        if "emptyDir" in volume:
            continue
        [target] = [mount["mountPath"] for mount in spec["volumeMounts"] if mount["name"] == volume["name"]]
        folder = mounts[target] = (
            data if volume["name"] == "data" else stage.folder / str(container) / volume["name"]
        )
        folder.mkdir(parents=True, exist_ok=True)
        if source := volume.get("configMap"):
            held = cluster.get(namespace, "configmaps")[source["name"]]["data"]
            for item in source["items"]:
                (folder / item["path"]).write_text(held[item["key"]])
        if source := volume.get("secret"):
            held = cluster.get(namespace, "secrets")[source["secretName"]]["data"]
            for item in source["items"]:
                (folder / item["path"]).write_bytes(base64.b64decode(held[item["key"]]))
    stage.start(container, [argument.replace("$$", "$") for argument in spec["args"]], mounts, environment)


def account_of(cluster, pod, folder):
    """What a kubelet would give the pod for calling the API server."""
    namespace, name = pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]
    folder.mkdir()
    (folder / "token").write_text(cluster.run("kubectl", "-n", namespace, "create", "token", name))
    (folder / "namespace").write_text(namespace)
    (folder / "ca.crt").write_text(cluster.authority.read_text())
    api = {"KUBERNETES_SERVICE_HOST": cluster.host, "KUBERNETES_SERVICE_PORT": str(cluster.port)}
    return api | {ACCOUNT_VARIABLE: str(folder)}


def test_the_rendered_commands_train_with_a_lone_site_and_resume_after_an_upgrade(cluster, tmp_path):
    path, values = run_with_own_code(tmp_path / "run"), f"--values={tmp_path}/values.yaml"
    sites, honest = tmp_path / "run" / "sites", range(4)
    assert "gtpd-data-3" in gtpd("deploy", "kubernetes", path, "--out", tmp_path).stdout
    namespace, elsewhere = map(cluster.restricted_namespace, ("consortium", "hospital"))
    cluster.helm("install", namespace, values, UNWATCHED)
    pods = cluster.pods(namespace, 6)
    assert [pods[f"trial-agent-{n}-0"]["metadata"]["annotations"]["gtpd/name"] for n in range(5)] == NAMES
    assert admitted(cluster, namespace, "agent-4", 7000) == {"agent-0", "agent-1"}
    assert admitted(cluster, namespace, "agent-2", 7000) == {"agent-0", "agent-1", "agent-3"}
    assert admitted(cluster, namespace, "agent-2", 9100) == set()
    assert len(admitted(cluster, namespace, "orchestrator", 7400)) == 5
    account = f"--as=system:serviceaccount:{namespace}:trial-orchestrator"
    for request in (("patch", "secret/other"), ("list", "secrets"), ("create", "secrets")):
        assert not cluster.succeeds("kubectl", "-n", namespace, "auth", "can-i", *request, account)

    def invitations():
        secrets = cluster.get(namespace, "secrets", "--selector", COMPONENT)
        return [secret["data"]["invitation.toml"] for secret in secrets.values() if "data" in secret]

    def identities():
        claims = cluster.get(namespace, "persistentvolumeclaims")
        keys = [(tmp_path / str(n) / "state/identity/key.pem").read_text() for n in range(5)]
        return invitations(), {name: claim["metadata"]["uid"] for name, claim in claims.items()}, keys

    def finish(rounds):
        for n in range(5):
            start(stage, cluster, n, pods[f"trial-agent-{n}-0"], sites)
        statuses = lambda: [status_in(tmp_path / str(n) / "state") for n in honest]  # noqa: E731
        stage.until(
            lambda: all(s and (s.phase, s.round) == ("finished", rounds) for s in statuses()), "the end"
        )
        for n in range(5):
            output(*PROBE, f"{stage.address(n)}:7001")
        stage.stop(*range(5))
        return statuses()

    with Stage(tmp_path) as stage:
        for container in ("orchestrator", *range(5)):
            spec = pods[f"trial-{'agent-' * isinstance(container, int)}{container}-0"]["spec"]
            stage.name(container, f"{spec['hostname']}.{spec['subdomain']}.{namespace}.svc")
        assert not invitations()
        pod = pods["trial-orchestrator-0"]
        start(stage, cluster, "orchestrator", pod, environment=account_of(cluster, pod, tmp_path / "account"))
        stage.until(lambda: len(set(invitations())) == 5, "the invitations")

        # Agent 3 is installed on its own, with the code that its own image would hold.
        (tmp_path / "invitation").write_bytes(base64.b64decode(invitations()[3]))
        site = {
            "image": "hospital/agent:1",
            "task": f"{path.parent}/my task.py:make",
            "data": {"claim": "records", "path": f"{NAMES[3]}.txt"},
            "options": [f"--rule={path.parent}/my_rule.py"],
        }
        own = (f"--set-json=site={json.dumps(site)}", f"--set-file=site.invitation={tmp_path}/invitation")
        cluster.helm("install", elsewhere, *own, UNWATCHED)
        pods["trial-agent-3-0"] = cluster.pods(elsewhere, 1)["trial-agent-0"]
        statuses = finish(60)
        assert [status.name for status in statuses] == NAMES[:4]
        assert all(status.metrics["error"] < 0.5 for status in statuses)
        assert all(view.bytes_received for status in statuses for view in status.neighbours)

        before = identities()
        stage.stop("orchestrator")
        gtpd("deploy", "kubernetes", path, "--out", tmp_path, "--set", "rounds=120")
        cluster.helm("upgrade", namespace, REUSE, values)
        cluster.helm("upgrade", namespace, REUSE, STOP)
        assert cluster.get(namespace, "statefulsets")["trial-orchestrator"]["spec"]["replicas"] == 0
        pods = cluster.pods(namespace, 5, lambda pod: "--rounds=120" in pod["spec"]["containers"][0]["args"])
        finish(120)
        assert identities() == before
        assert all('"resuming"' in (tmp_path / f"{n}.log").read_text() for n in honest)
