"""gtpd and Flower train the same model to the same accuracy: in how many rounds, bytes and seconds."""

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import race_task
from benchmarks.links import can_shape
from benchmarks.race_task import LOCAL_STEPS, SITES, Race, Reading
from benchmarks.timing import Side, row, side, table
from benchmarks.workloads import JOB_VARIABLE

ROUNDS = {"fashion-mnist": 40, "banking77": 20}
# The settings were chosen on seeds 0 and 3.
SEEDS = (1, 2, 4, 5, 6)
ATTACKS, LIARS = ("sign-flip", "ipm", "alie"), 2
# A run's final accuracy is the mean of this many rounds, since one alone is noisy.
FINAL_ROUNDS = 3
SHORTFALL = 0.005
FACTORY = f"{race_task.__file__}:make"


def final(curve: Sequence[Reading]) -> float:
    return fmean(reading.accuracy for reading in curve[-FINAL_ROUNDS:])


def rounds_to(curve: Sequence[Reading], goal: float) -> int | None:
    return next((round for round, reading in enumerate(curve, 1) if reading.accuracy >= goal), None)


def _gtpd(*arguments: object) -> None:
    from gtpd.cli import main

    sys.argv = ["gtpd", *map(str, arguments)]
    main()


def _run_file(race: Race, more: str) -> Path:
    """All that it does not name is gtpd's default."""
    os.environ[JOB_VARIABLE] = json.dumps(race)
    race_task.preload(race)
    path = Path(race.folder, "run.toml")
    path.write_text(
        f"rounds = {race.rounds}\nseed = {race.seed}\ntask.factory = '{FACTORY}'\n"
        f"training.local_steps = {LOCAL_STEPS}\n{more}\n"
    )
    return path


def race(fields: list[Any]) -> list[Reading]:
    """Real daemons, each started as on a machine of its own."""
    import gtpd.daemon.consensus_agent  # noqa: F401
    from gtpd.addresses import Reservation

    race = Race(*fields)
    path, hub = _run_file(race, f"network.agents = {SITES}"), Path(race.folder, "hub")
    with race.hosts() as hosts, ExitStack() as stack:
        port = stack.enter_context(Reservation("127.0.0.1:0", "a free port")).rpartition(":")[2]

        def start(host: int, *arguments: object) -> Any:
            def main() -> None:
                os.dup2(log := os.open(Path(race.folder, f"{host}.log"), os.O_WRONLY | os.O_CREAT), 1)
                os.dup2(log, 2)
                _gtpd(*arguments)

            return stack.enter_context(hosts.running(host, main))

        address = f"{hosts.address(SITES)}:{port}"
        orchestrator = start(SITES, "orchestrate", path, "--state", hub, "--listen", address)
        invitations = [hub / f"invites/agent-{site}.toml" for site in range(SITES)]
        while orchestrator.is_alive() and not all(path.exists() for path in invitations):
            time.sleep(0.05)
        agents = [
            start(site, "agent", "--invite", path, "--state", hub.with_name(str(site)), "--task", FACTORY)
            for site, path in enumerate(invitations)
        ]
        for site, agent in enumerate(agents):
            agent.join()
            if agent.exitcode:
                raise SystemExit(Path(race.folder, f"{site}.log").read_text())
    return race_task.readings(race)


def attacked(fields: list[Any], attack: str) -> list[Reading]:
    """In the simulator, with liars added to the same honest sites."""
    from gtpd_lab.simulation.engine import simulate
    from gtpd_orchestrator.federation import lay_out
    from gtpd_orchestrator.runfile import load_run

    race, liars = Race(*fields), list(range(SITES, SITES + LIARS))
    more = f"network.agents = {SITES + LIARS}\nbyzantine = [{{ agents = {liars}, attack = '{attack}' }}]"
    simulate(lay_out(load_run(_run_file(race, more), ())))
    return race_task.readings(race)


def curve(process: Side, function: str, race: Race, *arguments: object) -> list[Reading]:
    with TemporaryDirectory() as folder:
        return [Reading(*each) for each in process(function, race._replace(folder=folder), *arguments)]


def _compared(theirs: float, ours: float | None, digits: int) -> tuple[str, ...]:
    if ours is None:
        return f"{theirs:.{digits}f}", "never", ""
    return f"{theirs:.{digits}f}", f"{ours:.{digits}f}", f"{theirs / ours:.1f}"


def _measure(peers_python: Path, data: dict[str, Path]) -> None:
    rows: dict[str, list[tuple[object, ...]]] = {"bytes": [], "time": [], "liars": []}
    with (
        side(peers_python, "benchmarks.peers.flower") as flower,
        side(sys.executable, __name__) as daemons,
        side(sys.executable, __name__) as simulator,
    ):
        for workload, path in data.items():
            for seed in SEEDS:
                race = Race("", workload, str(path), seed, ROUNDS[workload], seed == SEEDS[0] and can_shape())
                theirs, ours = curve(flower, "race", race), curve(daemons, "race", race)
                goal = final(theirs) - SHORTFALL
                peer_rounds, own_rounds = rounds_to(theirs, goal), rounds_to(ours, goal)
                assert peer_rounds
                peer, own = theirs[peer_rounds - 1], ours[own_rounds - 1] if own_rounds else None
                accuracies = f"{final(theirs):.1%}", f"{final(ours):.1%}"
                sent = _compared(peer.bytes / 1e6, own and own.bytes / 1e6, 2)
                rows["bytes"].append((workload, seed, *accuracies, peer_rounds, own_rounds or "never", *sent))
                if race.slow_links:
                    each = (f"{whole[-1].seconds / len(whole):.2f}" for whole in (theirs, ours))
                    rows["time"].append((workload, *each, *_compared(peer.seconds, own and own.seconds, 1)))
                if seed == SEEDS[0]:
                    finals = [final(curve(simulator, "attacked", race, attack)) for attack in ATTACKS]
                    losses = (f"{found:.1%} ({100 * (found - final(ours)):+.1f})" for found in finals)
                    rows["liars"].append((workload, accuracies[1], *losses))

    def both(figure: str) -> tuple[str, str]:
        return f"{figure}: Flower", "gtpd"

    figures = (*both("final accuracy"), *both("rounds"), *both("MB that a site sends"), "times fewer")
    for name, title, columns in (
        ("bytes", "To Flower's final accuracy, less half a point", ("seed", *figures)),
        ("time", "Over slow links", (*both("a round, s"), *both("to the goal, s"), "times less")),
        ("liars", f"With {LIARS} liars added", ("no liar", *(f"`{attack}`" for attack in ATTACKS))),
    ):
        table(title, ("data", *columns))
        for cells in rows[name]:
            row(*cells)
    if not rows["time"]:
        print("\nNothing was timed over slow links, which needs root, iproute2 and /dev/net/tun.")


def run(peers_python: Path, fashion: Path, banking77: Path) -> None:
    data = {"fashion-mnist": fashion}
    with TemporaryDirectory() as folder:
        if (banking77 / "train.csv").exists():
            data["banking77"] = Path(folder, "encoded.pt")
            with side(sys.executable, race_task.__name__) as process:
                process("encode_banking77", str(banking77), str(data["banking77"]))
        else:
            print(f"\nbanking77 is left out, as {banking77} does not hold it; give --banking77.")
        _measure(peers_python, data)
