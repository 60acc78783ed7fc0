"""`gtpd agent` and `gtpd check`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gtpd.errors import InputError

if TYPE_CHECKING:
    from gtpd.daemon.options import AgentOptions
from gtpd.limits import MAX_ROUNDS

# Shared with the Byzantine entry point, which joins a run in the same way.
Invite = Annotated[
    Path | None,
    typer.Option(help="This agent's invitation. Not needed once it has enrolled.", metavar="FILE"),
]
State = Annotated[Path, typer.Option(help="Its state folder; created if need be.", metavar="DIR")]
Listen = Annotated[
    str | None,
    typer.Option(help="Where neighbours reach it. Default: as invited, or else a free port.", metavar="ADDR"),
]
Data = Annotated[
    Path | None,
    typer.Option(help="Your own data; for built-in data, the IDX files' folder (data/NAME).", metavar="PATH"),
]
TaskFactory = Annotated[
    str | None, typer.Option(help="Your function that makes a gtpd.Task.", metavar="FILE.py:make")
]
Device = Annotated[str, typer.Option(help="Where gradients are computed, such as cuda.", metavar="NAME")]
RuleFile = Annotated[
    Path | None, typer.Option(help="Your copy of the plug-in rule, if the run has one.", metavar="FILE")
]
Peers = Annotated[
    list[str] | None,
    typer.Option("--peer", help="Dial neighbour N here instead of where the plan says.", metavar="N=ADDR"),
]
NoListen = Annotated[
    bool, typer.Option("--no-listen", help="Only dial out, for a site that nobody can reach.")
]
Metrics = Annotated[
    str, typer.Option(help="Where to serve Prometheus metrics; port 0 is any free one.", metavar="ADDR")
]
Health = Annotated[
    str | None, typer.Option(help="Also serve gRPC health here, without TLS, for probes.", metavar="ADDR")
]
DenyFile = Annotated[
    Path | None, typer.Option(help="Neighbours to cut off, one a line; read as it changes.", metavar="FILE")
]
Rounds = Annotated[
    int | None,
    typer.Option(help="Train for this many rounds, not the plan's.", metavar="N", min=1, max=MAX_ROUNDS),
]
Stay = Annotated[bool, typer.Option("--stay", help="Keep serving after the last round.")]
# Where no agent can have enrolled.
NO_STATE = Path(os.devnull)


def agent(
    context: typer.Context,
    state: Annotated[
        Path | None, typer.Option(help="Its state folder; created if need be.", metavar="DIR")
    ] = None,
    invite: Invite = None,
    listen: Listen = None,
    no_listen: NoListen = False,
    data: Data = None,
    task: TaskFactory = None,
    device: Device = "cpu",
    rule: RuleFile = None,
    metrics: Metrics = "127.0.0.1:0",
    health: Health = None,
    peers: Peers = None,
    deny_file: DenyFile = None,
    rounds: Rounds = None,
    stay: Stay = False,
) -> None:
    """Run one participant: enrol, then train with its neighbours. Run again, it resumes."""
    from gtpd.daemon.options import AgentOptions, parse_peers

    # One function is both commands, so that they cannot come to take different options.
    checking = context.info_name == "check"
    if not state and not (checking and invite):
        raise InputError("give the agent's own folder with --state DIR" + checking * ", or --invite FILE")
    (run_check if checking else run_agent)(
        AgentOptions(
            state=state or NO_STATE,
            invite=invite,
            listen=listen,
            no_listen=no_listen,
            peers=parse_peers(peers or ()),
            rounds=rounds,
            data=data,
            task=task,
            device=device,
            rule=rule,
            metrics=metrics,
            health=health,
            deny_file=deny_file,
            stay=stay,
        )
    )


def run_agent(options: AgentOptions) -> None:
    from gtpd.cli.process import prepare_libraries, run_daemon

    prepare_libraries()
    from gtpd.daemon.startup import joined
    from gtpd.state.folder import StateFolder

    async def main() -> None:
        async with joined(options) as enrolled:
            # Only now, so that a wrong invitation or port is reported before the wait for torch.
            from gtpd.daemon.agent import GossipAgent, take_part
            from gtpd.daemon.consensus_agent import ConsensusAgent

            await take_part((ConsensusAgent if enrolled.plan.rule.is_consensus else GossipAgent)(enrolled))

    run_daemon(options.state, StateFolder(options.state).log, main, quiet=options.quiet)


def run_check(options: AgentOptions) -> None:
    from gtpd.cli.process import prepare_libraries

    prepare_libraries()
    import uvloop

    from gtpd.daemon.preflight import check_agent

    uvloop.run(check_agent(options))
