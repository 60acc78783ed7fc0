"""`gtpd orchestrate` and `gtpd deploy`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gtpd.errors import InputError

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", help="Change one key of the run file. May be repeated.", metavar="TABLE.KEY=VALUE"),
]


def orchestrate(
    run_file: Annotated[Path, typer.Argument(help="The run file.", metavar="RUN.toml")],
    state: Annotated[
        Path, typer.Option(help="Its state folder; invitations go in DIR/invites.", metavar="DIR")
    ],
    listen: Annotated[str, typer.Option(help="Where agents enrol.", metavar="ADDR")] = "127.0.0.1:7400",
    advertise: Annotated[
        str | None, typer.Option(help="The address in the invitations, if not --listen.", metavar="ADDR")
    ] = None,
    reissue: Annotated[
        list[int] | None,
        typer.Option(help="Give agent N, which lost its disk, a new invitation.", metavar="N"),
    ] = None,
    addresses: Annotated[
        str | None,
        typer.Option(help="Every agent's address, as in agent-{agent}:7000.", metavar="PATTERN"),
    ] = None,
    deliver: Annotated[
        str | None,
        typer.Option(
            help="Also put each invitation in file:PATH or the Kubernetes secret:NAME; {agent} is its index.",
            metavar="PATTERN",
        ),
    ] = None,
    health: Annotated[
        str | None,
        typer.Option(
            help="Serve gRPC health here, without TLS, once the invitations are out.", metavar="ADDR"
        ),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write the invitations, and enrol the agents that bring them. It never sees a model."""
    from gtpd.cli.process import prepare_libraries, run_daemon
    from gtpd.files import is_owned
    from gtpd_orchestrator.manifest import load_or_create
    from gtpd_orchestrator.runfile import load_run

    run = load_run(run_file, overrides or ())
    manifest = load_or_create(run.model_copy(update={"task": run.task.at_sites()}), run_file, state)
    prepare_libraries()
    from gtpd_orchestrator.delivery import InvitationDelivery
    from gtpd_orchestrator.standalone import (
        OrchestratorOptions,
        expand_addresses,
        reissue_while_running,
        serve,
    )

    agents = range(run.network.size)
    for agent in reissue or ():
        if agent not in agents:
            raise InputError(f"--reissue: there is no agent {agent}; use 0 to {agents[-1]}")
    if reissue and is_owned(state):
        reissue_while_running(manifest, state, reissue)
        return
    known = expand_addresses(addresses, agents) if addresses else None
    delivery = InvitationDelivery(deliver) if deliver else None
    options = OrchestratorOptions(state, listen, advertise, known, delivery, health)
    run_daemon(
        state, state / "orchestrator.log", lambda: serve(manifest, options, reissue or ()), quiet=False
    )


class Platform(StrEnum):
    COMPOSE = "compose"
    KUBERNETES = "kubernetes"


def deploy(
    platform: Annotated[Platform, typer.Argument(case_sensitive=False, metavar="compose|kubernetes")],
    run_file: Annotated[Path, typer.Argument(help="The run file.", metavar="RUN.toml")],
    out: Annotated[Path, typer.Option(help="The folder for the files.", metavar="DIR")],
    image: Annotated[
        str | None, typer.Option(help="Your own image for the honest agents.", metavar="NAME")
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(help="A clone of gtpd. Default: the one that it was installed from.", metavar="DIR"),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write a docker-compose.yml, or a values.yaml for the Helm chart, that runs a run file."""
    from gtpd_orchestrator.deploy import compose, kubernetes
    from gtpd_orchestrator.deploy.deployment import find_clone, plan_deployment
    from gtpd_orchestrator.runfile import load_run

    deployment = plan_deployment(load_run(run_file, overrides or ()), run_file, image)
    render = compose.render if platform == Platform.COMPOSE else kubernetes.render
    output = render(deployment, out, find_clone(source))
    output.write(out)
    for warning in (*deployment.warnings, *output.warnings):
        print(f"warning: {warning}", file=sys.stderr)
    print(output.next_steps)
