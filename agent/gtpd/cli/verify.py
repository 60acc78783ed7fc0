"""`gtpd verify`."""

import json
from pathlib import Path
from statistics import median, median_low
from typing import TYPE_CHECKING, Annotated

import typer

from gtpd.errors import RunError

if TYPE_CHECKING:
    from gtpd.state.certificate import Certificate


def verify(
    model: Annotated[Path, typer.Argument(help="The model's folder.", metavar="MODEL_DIR")],
    invite: Annotated[
        Path | None,
        typer.Option(
            help="An invitation to the run, to check that the authority is its own.", metavar="FILE"
        ),
    ] = None,
) -> None:
    """Check a model against the members' signatures, offline, and say who signed."""
    from gtpd.state.certificate import verify_model

    expected = _authority_of(invite) if invite else None
    try:
        certificate = verify_model(model)
    except RunError as error:
        raise RunError(_as_text(str(error))) from None
    if expected and expected != (certificate.manifest.run, certificate.manifest.authority):
        raise RunError(
            f"{model} was signed in another run, or under another authority, than that of {invite}"
        )
    print("\n".join(_as_text(line) for line in describe(certificate, pinned=expected is not None)))


def describe(certificate: Certificate, *, pinned: bool) -> list[str]:
    manifest = certificate.manifest
    site = manifest.members[certificate.buffers.signature.agent]
    return [
        f"run        {manifest.run}, {manifest.rounds} rounds",
        f"authority  {manifest.authority}",
        f"model      {certificate.model_digest}",
        *(f"{table:10} {_settings(keys)}" for table, keys in manifest.settings.items()),
        f"buffers    {len(manifest.buffers)}, signed by {site} alone"
        if manifest.buffers
        else "buffers    none",
        "",
        *_members(certificate),
        "",
        *_strength(len(certificate.endorsements), len(manifest.members)),
        "The authority is that of the invitation."
        if pinned
        else "Anyone can make up an authority: compare it with a member's, or give --invite FILE.",
    ]


def _settings(keys: object) -> str:
    """A table within a table, such as the columns, is only counted: the certificate has it whole."""
    if not isinstance(keys, dict):
        return json.dumps(keys, ensure_ascii=False)
    return ", ".join(
        f"{len(value)} {key}" if isinstance(value, dict) else f"{key} = {_settings(value)}"
        for key, value in keys.items()
    )


def _members(certificate: Certificate) -> list[str]:
    """Each figure is the median over the signers' tallies."""
    signers = {each.signature.agent for each in certificate.endorsements}
    table = [("member", "signed", "rounds counted", "mean share", "rows claimed")]
    for index, name in enumerate(certificate.manifest.members):
        claims = [each.tally[index] for each in certificate.endorsements]
        rows = median_low(-1 if claim.rows is None else claim.rows for claim in claims)
        table.append(
            (
                _as_text(name),
                "yes" if index in signers else "no",
                str(median_low(claim.rounds for claim in claims)),
                f"{median(claim.share for claim in claims):.1%}",
                "-" if rows < 0 else f"{rows:,}",
            )
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]


def _strength(signers: int, members: int) -> list[str]:
    from gtpd.rounds.quorums import Quorums

    quorums = Quorums(members)
    liars = quorums.withstood(signers)
    return [
        f"Valid: {signers} of the {members} members signed these weights, settings and card.",
        f"The signatures withstand {liars} {'liar' if liars == 1 else 'liars'}: no other model of this "
        f"run and length can have as many, unless at least {liars + 1} of the members signed twice.",
        "Certified: fewer than a third of the members cannot get another model certified."
        if signers >= quorums.certified
        else f"Not certified: that takes {quorums.certified} signatures.",
    ]


def _authority_of(invite: Path) -> tuple[str, str]:
    from gtpd.net.enrolment import read_invitation
    from gtpd.signing import Verifier

    invitation = read_invitation(invite)
    return invitation.run, Verifier(invitation.run, invitation.authority.encode()).fingerprint


def _as_text(line: str) -> str:
    """Whoever made the file must not be able to move the cursor, or add a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
