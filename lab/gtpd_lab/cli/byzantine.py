"""`gtpd byzantine`."""

from collections.abc import Set
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gtpd.cli.agent import Data, Health, Invite, Listen, Peers, Rounds, RuleFile, State, Stay, TaskFactory

if TYPE_CHECKING:
    from gtpd.daemon.options import AgentOptions
    from gtpd_orchestrator.sections import Byzantine


def byzantine(
    state: State,
    attack: Annotated[str, typer.Option(help="What to send.", metavar="NAME")],
    invite: Invite = None,
    strength: Annotated[float | None, typer.Option(help="Default: the attack's own.")] = None,
    start_round: Annotated[int, typer.Option(help="Behave until this round.", metavar="N")] = 0,
    accomplices: Annotated[
        list[int] | None, typer.Option("--accomplice", help="Another attacker's index.", metavar="N")
    ] = None,
    listen: Listen = None,
    peers: Peers = None,
    data: Data = None,
    task: TaskFactory = None,
    rule: RuleFile = None,
    health: Health = None,
    rounds: Rounds = None,
    stay: Stay = False,
) -> None:
    """Join a run of your own as an attacker, to test its defence."""
    from gtpd.config import validate
    from gtpd.daemon.options import AgentOptions, parse_peers
    from gtpd_orchestrator.sections import Byzantine

    table = {"attack": attack, "strength": strength, "start_round": start_round}
    group = validate(Byzantine, table, "the command line")
    options = AgentOptions(
        state=state,
        invite=invite,
        listen=listen,
        peers=parse_peers(peers or ()),
        rounds=rounds,
        data=data,
        task=task,
        rule=rule,
        health=health,
        stay=stay,
    )

    run_byzantine(options, group, set(accomplices or ()))


def run_byzantine(options: AgentOptions, group: Byzantine, accomplices: Set[int]) -> None:
    from gtpd.cli.process import prepare_libraries, run_daemon
    from gtpd.state.folder import StateFolder

    prepare_libraries()
    from gtpd_lab.byzantine import attack, real_attack

    main = partial(attack, options, real_attack(group), group.start_round, accomplices)
    run_daemon(options.state, StateFolder(options.state).log, main, quiet=options.quiet)
