"""`gtpd causal`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gtpd.cli.agent import Invite, Listen, Peers, State

if TYPE_CHECKING:
    from gtpd.causal import Merged

causal = typer.Typer(help="Merge causal models from nodes that may lie.", no_args_is_help=True)

Base = Annotated[Path, typer.Option(help="The model that the deltas change.", metavar="MODEL.json")]
Faulty = Annotated[int, typer.Option(help="How many nodes may lie; fewer than half.", metavar="F")]
Threshold = Annotated[float, typer.Option(help="The evidence that a vote for an edge needs.", metavar="X")]
Out = Annotated[Path | None, typer.Option(help="Also write the merged model alone here.", metavar="FILE")]
Draw = Annotated[
    Path | None,
    typer.Option(help="Draw the merged graph and the refused edges: .svg, .png or .pdf.", metavar="FILE"),
]


class DocumentKind(StrEnum):
    MODEL = "model"
    DELTA = "delta"
    RESULT = "result"


def show(merged: Merged, out: Path | None, draw: Path | None) -> None:
    from gtpd.files import write_atomically

    for abstention in merged["abstentions"]:
        print(f"gtpd: {abstention['source']} abstains: {abstention['reason']}", file=sys.stderr)
    for warning in merged["warnings"]:
        print(f"gtpd: warning: {warning}", file=sys.stderr)
    # Printed first: an exchange cannot be repeated alone if a file then fails.
    print(json.dumps(merged, indent=1))
    if out:
        write_atomically(out, json.dumps(merged["model"], indent=1) + "\n")
    if draw:
        from gtpd.causal import drawing

        drawing.draw(merged, draw)


def _check_drawing(path: Path | None) -> None:
    if path:
        from gtpd.causal.drawing import format_of

        format_of(path)


@causal.command()
def merge(
    deltas: Annotated[list[Path], typer.Argument(help="One file from each node.", metavar="DELTA.json...")],
    base: Base,
    nodes: Annotated[int, typer.Option(help="The federation's size, silent nodes included.", metavar="N")],
    faulty: Faulty,
    threshold: Threshold = 0.5,
    members: Annotated[
        str | None, typer.Option(help="All N nodes' names; any other abstains.", metavar="A,B,...")
    ] = None,
    out: Out = None,
    draw: Draw = None,
) -> None:
    """Merge the nodes' deltas, and print the model and every decision as JSON."""
    from gtpd.causal import Received, merging, read_model
    from gtpd.causal.documents import read_file

    _check_drawing(draw)
    merged = merging.merge(
        read_model(base),
        (Received(read_file(path), str(path)) for path in deltas),
        nodes=nodes,
        faulty=faulty,
        threshold=threshold,
        members=None if members is None else {name.strip() for name in members.split(",")},
    )
    show(merged, out, draw)


@causal.command()
def exchange(
    delta: Annotated[Path, typer.Argument(help="This agent's delta.", metavar="DELTA.json")],
    base: Base,
    faulty: Faulty,
    state: State,
    invite: Invite = None,
    listen: Listen = None,
    peers: Peers = None,
    wait: Annotated[
        int,
        typer.Option(help="How long to wait for the others' deltas.", metavar="SECONDS", min=1, max=10**6),
    ] = 60,
    threshold: Threshold = 0.5,
    out: Out = None,
    draw: Draw = None,
) -> None:
    """Swap deltas with every other enrolled agent, merge them here, and compare results."""
    from gtpd.cli.process import prepare_libraries, run_daemon

    prepare_libraries()
    from gtpd.causal import exchange, read_model
    from gtpd.causal.documents import read_file
    from gtpd.daemon.options import AgentOptions, parse_peers
    from gtpd.daemon.startup import joined
    from gtpd.errors import RunError
    from gtpd.state.folder import StateFolder

    _check_drawing(draw)
    proposal = exchange.Proposal(read_model(base), read_file(delta), faulty, threshold)
    proposal.check(str(delta))
    options = AgentOptions(state=state, invite=invite, listen=listen, peers=parse_peers(peers or ()))
    results = []

    async def take_part() -> None:
        async with joined(options) as enrolled:
            results.append(await exchange.exchange(enrolled.identity, proposal, wait))

    run_daemon(state, StateFolder(state).log, take_part, quiet=False)
    if not results:
        raise RunError("stopped before the exchange ended; run it again, together with the other agents")
    [merged] = results
    if len(merged["voters"]) < merged["quorum"]:
        absent = "; ".join(f"{each['node']}: {each['reason']}" for each in merged["abstentions"][:5])
        raise RunError(
            f"only {len(merged['voters'])} agents voted, and any change needs {merged['quorum']} ({absent}); "
            "run it again, together with the other agents"
        )
    show(merged, out, draw)


@causal.command("hash")
def hash_(model: Annotated[Path, typer.Argument(metavar="MODEL.json")]) -> None:
    """Check a model, and print the hash by which a delta names it as its base."""
    from gtpd.causal import model_hash, read_model

    print(model_hash(read_model(model)))


@causal.command()
def schema(document: DocumentKind) -> None:
    """Print the JSON Schema of a model, a delta or a merge's result."""
    from gtpd.causal.documents import json_schema

    print(json.dumps(json_schema(document), indent=1))
