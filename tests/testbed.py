"""Real agent processes, over real gRPC and TLS, that a test starts one by one and can meddle with."""

import json
import multiprocessing
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from gtpd.addresses import Reservation
from gtpd.cli.agent import run_agent
from gtpd.daemon.options import AgentOptions
from gtpd.errors import GtpdError
from gtpd.net.enrolment import read_invitation
from gtpd.net.tls import signing_request
from gtpd.plan import Plan
from gtpd.state.certificate import verify_model
from gtpd.state.folder import StateFolder
from gtpd.state.history import read_history
from gtpd.state.identity import Enrolment, load_identity, own_key, save_enrolment
from gtpd.state.status import current_status
from gtpd.v1.enrolment_pb2 import EnrolRequest
from gtpd_orchestrator.enrolment import EnrolmentStore
from gtpd_orchestrator.manifest import load_or_create
from gtpd_orchestrator.runfile import parse_run

# Forked from a server that has imported torch once and never starts gRPC.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["gtpd.daemon.consensus_agent", "sklearn.datasets", "tests.faults", "tests.testbed"]
)
PATIENCE = 90


def until(condition, what="the condition", patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{what} never held"
        time.sleep(0.02)
    return found


def _agent_main(options, faults):
    for fault in faults:
        fault.install()
    try:
        run_agent(options)
    except GtpdError as error:
        options.state.with_suffix(".error").write_text(str(error))
        sys.exit(error.exit_code)


class Testbed:
    __test__ = False

    def __init__(self, path, table):
        self.path, self.processes, self._stack = path, {}, ExitStack()
        table = {"rounds": 100, "task": {"batch_size": 32}, "rule": {"step_size": 0.5}} | table
        # Most faults are tried on every graph, and this is the rule that runs on them all.
        table["rule"] = {"name": "gt-pd-a"} | table["rule"]
        # These models are too small to be compressed unasked, and every fault should meet differences.
        if table["rule"]["name"] == "gt-pd-a":
            table["rule"] = {"compression": "int8"} | table["rule"]
        table.setdefault("network", {"agents": 4})
        table["timing"] = {"round_deadline": 2, "checkpoint": 0.2} | table.get("timing", {})
        run = parse_run(table, (), source="test", folder=Path())
        self.agents = range(run.network.size)
        self.addresses = {agent: self.free_address() for agent in self.agents}
        self.store = EnrolmentStore(path / "orchestrator", load_or_create(run, "test", path), self.addresses)
        for agent in self.agents:
            self._enrol(agent)

    def free_address(self):
        return self._stack.enter_context(Reservation("127.0.0.1:0", "test"))

    def _enrol(self, agent):
        """Without the network: no test here has an orchestrator to lean on."""
        self.store.invite(agent, "127.0.0.1:1")
        invitation, folder = read_invitation(self.store.invitation_path(agent)), self.folder(agent)
        request = EnrolRequest(
            agent=agent, secret=invitation.secret, signing_request=signing_request(own_key(folder))
        )
        response = self.store.enrol(request, None)
        enrolment = Enrolment(
            certificate=response.certificate.decode(),
            authority=invitation.authority,
            edge_keys={n: key.hex() for n, key in response.edge_keys.items()},
            listen=self.addresses[agent],
        )
        save_enrolment(folder, Plan.model_validate_json(response.plan), enrolment)

    def folder(self, agent):
        return StateFolder(self.path / str(agent))

    def identity(self, agent):
        return load_identity(self.folder(agent))

    def start(self, agent, *faults, **options):
        options = AgentOptions(self.folder(agent).path, quiet=True, **options)
        process = self.processes[agent] = PROCESSES.Process(target=_agent_main, args=(options, faults))
        process.start()
        self._stack.callback(lambda: (process.kill(), process.join()))
        return process

    def start_all(self, *faults, but=(), **options):
        for agent in self.agents:
            if agent not in but:
                self.start(agent, *faults, **options)

    def exit_code(self, agent, patience=PATIENCE):
        self.processes[agent].join(patience)
        return self.processes[agent].exitcode

    def finish(self, *agents, patience=PATIENCE):
        """Waits for these agents, or for all, to end well, and gives their accuracies."""
        agents = agents or self.agents
        for agent in agents:
            assert self.exit_code(agent, patience) == 0, self.folder(agent).log.read_text()
            assert self.status(agent).phase == "finished"
            assert (self.folder(agent).model / "model.safetensors").exists()
        return [self.status(agent).metrics["accuracy"] for agent in agents]

    def error(self, agent):
        return self.folder(agent).path.with_suffix(".error").read_text()

    def status(self, agent):
        return until(lambda: current_status(self.folder(agent)), f"agent {agent}'s status")

    def view(self, agent, neighbour):
        return next(view for view in self.status(agent).neighbours if view.index == neighbour)

    def reach(self, agent, round):
        until(lambda: self.status(agent).round >= round, f"agent {agent} at round {round}")

    def one_model(self, *agents):
        """Waits for them to end well with one signed model, and gives the first one's certificate."""
        self.finish(*agents)
        certificates = [verify_model(self.folder(agent).model) for agent in agents or self.agents]
        assert len({certificate.model_digest for certificate in certificates}) == 1
        return certificates[0]

    def history(self, agent):
        return read_history(self.folder(agent).history)

    def events(self, agent, name):
        lines = map(json.loads, self.folder(agent).log.read_text().splitlines())
        return [line for line in lines if line["event"] == name]

    def close(self):
        self._stack.close()
