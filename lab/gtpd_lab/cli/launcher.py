"""Starts a run's processes on this machine, and leaves none behind.

They are forked, so what the launcher has imported and loaded is paid for once and shared. Forking beside live
gRPC or torch threads hangs, so the launcher itself starts neither.
"""

import gc
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

from gtpd.addresses import Reservation
from gtpd.cli.process import run_daemon
from gtpd.daemon.options import AgentOptions
from gtpd.errors import GtpdError, InputError, RunError
from gtpd.files import is_owned
from gtpd.state.folder import StateFolder
from gtpd.state.identity import is_enrolled
from gtpd_lab.results import agent_folder
from gtpd_orchestrator.enrolment import EnrolmentService, EnrolmentStore
from gtpd_orchestrator.manifest import RunManifest

STOP_SECONDS = 5.0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Child:
    def __init__(self, main: Callable[[], None]) -> None:
        context = multiprocessing.get_context("fork")
        self._errors, report = context.Pipe(duplex=False)
        self.process = context.Process(target=self._run, args=(main, report))
        self.process.start()
        report.close()
        self._error = ""

    @staticmethod
    def _run(main: Callable[[], None], report: Connection) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        try:
            main()
        except GtpdError as error:
            # Only the end, which has the cause: the pipe is small, and is read after this process exits.
            report.send_bytes(str(error).encode()[-16_000:])
            sys.exit(error.exit_code)

    @property
    def error(self) -> str:
        """The message with which it failed, if it has."""
        if not self._error and self.process.exitcode in (RunError.exit_code, InputError.exit_code):
            try:
                self._error = self._errors.recv_bytes().decode(errors="replace")
            except EOFError:
                self._error = "crashed; see its log"
        return self._error


@dataclass
class Launch:
    name: Callable[[int], str]
    folders: dict[int, StateFolder]
    agents: dict[int, Child]
    orchestrator: Child | None = None

    def running(self, agent: int) -> bool:
        """Also true of an agent that someone has restarted by hand."""
        return self.agents[agent].process.is_alive() or is_owned(self.folders[agent].path)

    def sleep(self, seconds: float) -> None:
        """Returns early if an agent ends. Raises if the run cannot begin."""
        wait([child.process.sentinel for child in self.agents.values() if child.process.is_alive()], seconds)
        for agent, child in self.agents.items():
            if child.process.exitcode == InputError.exit_code:
                name = self.name(agent)
                raise InputError(child.error if child.error.startswith(name) else f"{name}: {child.error}")
        ended = self.orchestrator and self.orchestrator.process.exitcode
        if self.orchestrator and ended and not all(map(is_enrolled, self.folders.values())):
            cause = self.orchestrator.error or "was killed"
            raise RunError(
                f"the orchestrator ended before everyone had enrolled: {cause}; run the command again"
            )


@contextmanager
def launched(
    manifest: RunManifest, out: Path, main: Callable[[int, AgentOptions], None], device: str
) -> Iterator[Launch]:
    """Runs an orchestrator, and `main` for each agent. Whatever still runs when the block ends is stopped."""
    federation, state = manifest.federation(), out / "orchestrator"
    launch = Launch(
        manifest.run.network.name, {agent: agent_folder(out, agent) for agent in federation.graph}, {}
    )
    for folder in launch.folders.values():
        if is_owned(folder.path):
            raise InputError(
                f"{folder.path} is in use by an agent of an earlier command; wait for it to finish, or stop "
                f"the processes in {out / 'agents'}/*/pid"
            )
    with ExitStack() as stack:
        enrolment_address, *ports = (
            stack.enter_context(Reservation("127.0.0.1:0", "a free port"))
            for _ in range(1 + len(launch.folders))
        )
        addresses = dict(enumerate(ports))
        store = EnrolmentStore(state, manifest, addresses)
        manifest.save(state)
        newcomers = [agent for agent, folder in launch.folders.items() if not is_enrolled(folder)]
        for agent in newcomers:
            # Its folder may have been deleted along with its key.
            if store.record(agent).key:
                store.reissue(agent)
            store.invite(agent, enrolment_address)

        stack.callback(_stop, launch)
        # Otherwise the garbage collector would touch, and so copy, every shared page in every child.
        gc.freeze()
        with _signals_held():
            if newcomers:
                launch.orchestrator = Child(partial(_enrol_all, store, newcomers, state, enrolment_address))
            for agent, folder in launch.folders.items():
                sources = manifest.run.sources(agent, device)
                options = AgentOptions(
                    state=folder.path,
                    invite=store.invitation_path(agent),
                    listen=addresses[agent],
                    peers={neighbour: addresses[neighbour] for neighbour in federation.graph[agent]},
                    rounds=manifest.run.rounds,
                    data=sources.data,
                    task=sources.factory,
                    device=sources.device,
                    rule=manifest.run.planned_rule()[1],
                    quiet=True,
                )
                launch.agents[agent] = Child(partial(main, agent, options))
        yield launch


def _enrol_all(store: EnrolmentStore, newcomers: list[int], state: Path, address: str) -> None:
    async def main() -> None:
        enrolment = EnrolmentService(store, newcomers)
        async with enrolment.open(address):
            await enrolment.complete.wait()

    run_daemon(state, state / "orchestrator.log", main, quiet=True)


@contextmanager
def _signals_held() -> Iterator[None]:
    """So that Ctrl-C cannot come between starting a process and remembering it, or cut the clean-up short."""
    held: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: held.append(number)) for n in STOP_SIGNALS}
    # A child inherits the mask, and so gets a signal that comes before it has handlers of its own.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        raise KeyboardInterrupt


def _stop(launch: Launch) -> None:
    with _signals_held():
        processes = [child.process for child in (*launch.agents.values(), launch.orchestrator) if child]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for process in processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.join()
