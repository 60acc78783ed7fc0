"""`gtpd byzantine`."""

from typing import Annotated

import typer

from gtpd.cli.agent import Data, Health, Invite, Listen, Peers, Rounds, RuleFile, State, Stay, TaskFactory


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
    from gtpd.cli.process import prepare_libraries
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
    prepare_libraries()
    from gtpd_lab.byzantine import run_byzantine

    run_byzantine(options, group, set(accomplices or ()))
