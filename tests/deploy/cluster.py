"""A real etcd, API server, controller manager and scheduler on loopback. With no kubelet, no pod runs."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from gtpd.addresses import Reservation, split_address
from tests.deploy.programs import CHART, output, running
from tests.testbed import until

VOLUMES = 32


class Cluster:
    def __init__(self, folder, address):
        self.authority = folder / "tls.crt"
        self.host, self.port = split_address(address)
        self._environment = os.environ | {
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
            "NO_PROXY": self.host,
        }

    def run(self, *command, **options):
        return output(*command, env=self._environment, **options)

    def succeeds(self, *command):
        return subprocess.run(command, env=self._environment, capture_output=True).returncode == 0

    def create(self, *objects):
        self.run(
            "kubectl",
            "create",
            "-f",
            "-",
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
        )

    def get(self, namespace, kind, *options):
        items = json.loads(self.run("kubectl", "-n", namespace, "get", kind, "-o", "json", *options))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def restricted_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        until(lambda: "default" in self.get(name, "serviceaccounts"), "the namespace's account")
        return name

    def helm(self, verb, namespace, *options, fails=False):
        return self.run("helm", verb, "trial", CHART, "-n", namespace, *options, fails=fails)

    def pods(self, namespace, count, condition=lambda pod: True):
        """A StatefulSet that breaks the namespace's level is accepted; only its pods never appear."""

        def found():
            pods = {name: pod for name, pod in self.get(namespace, "pods").items() if condition(pod)}
            return pods if len(pods) == count else None

        return until(found, f"{count} pods in {namespace}")

    def add_node(self):
        """Just its record, and volumes for the claims: enough for the scheduler."""
        room = {"cpu": "16", "memory": "64Gi", "pods": "100"}
        volume = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "/unused"},
        }
        self.create(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": {"capacity": room}},
            *(
                {
                    "apiVersion": "v1",
                    "kind": "PersistentVolume",
                    "metadata": {"name": f"disk-{n}"},
                    "spec": volume,
                }
                for n in range(VOLUMES)
            ),
        )


@contextmanager
def control_plane(folder):
    with ExitStack() as stack:
        api, store, peer = (stack.enter_context(Reservation("127.0.0.1:0", "test")) for _ in range(3))
        cluster = Cluster(folder, api)
        _write_credentials(folder, api)

        def start(program, **flags):
            options = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
            return stack.enter_context(running([program, *options], folder / f"{program}.log", 1, cwd=folder))

        start(
            "etcd",
            data_dir="etcd",
            listen_client_urls=f"http://{store}",
            advertise_client_urls=f"http://{store}",
            listen_peer_urls=f"http://{peer}",
            unsafe_no_fsync="true",
        )
        server = start(
            "kube-apiserver",
            etcd_servers=f"http://{store}",
            bind_address=cluster.host,
            advertise_address=cluster.host,
            endpoint_reconciler_type="none",
            secure_port=cluster.port,
            tls_cert_file="tls.crt",
            tls_private_key_file="tls.key",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=f"https://{api}",
            service_account_key_file="tls.key",
            service_account_signing_key_file="tls.key",
            service_cluster_ip_range="10.96.0.0/24",
            # Both this and the controller left out below would fence off a node that never reports.
            disable_admission_plugins="TaintNodesByCondition",
        )
        until(
            lambda: server.poll() or cluster.succeeds("kubectl", "get", "--raw", "/readyz"),
            "the API server",
            180,
        )
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        client = {"kubeconfig": "kubeconfig", "secure_port": 0, "leader_elect": "false"}
        start(
            "kube-controller-manager",
            controllers="*,-node-lifecycle-controller",
            flex_volume_plugin_dir="flex",
            **client,
        )
        start("kube-scheduler", **client)
        cluster.add_node()
        yield cluster


def _write_credentials(folder, api):
    output(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "tls.key", "-out", "tls.crt"),
        cwd=folder,
    )
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    server = {"server": f"https://{api}", "certificate-authority": str(folder / "tls.crt")}
    entries = {"cluster": server, "user": {"token": token}, "context": {"cluster": "test", "user": "test"}}
    config = {f"{kind}s": [{"name": "test", kind: entry}] for kind, entry in entries.items()}
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(config | {"kind": "Config", "current-context": "test"}))
