"""Members' signatures on the finished model, and whether a majority of them name the same one."""

import struct
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gtpd.rounds.quorums import Quorums
from gtpd.signing import DIGEST_BYTES, Verifying, statement
from gtpd.v1.agreement_pb2 import Endorsement


class Subject(NamedTuple):
    """The digests that the endorsements of one model share."""

    candidate: bytes
    manifest: bytes
    parameters: bytes


def subject_of(endorsement: Endorsement) -> Subject:
    return Subject(endorsement.candidate, endorsement.manifest, endorsement.parameters)


def endorsed_statement(endorsement: Endorsement, rounds: int) -> bytes:
    tally = b"".join(
        struct.pack(">Id?Q", each.rounds, each.share, each.HasField("rows"), each.rows)
        for each in endorsement.tally
    )
    return statement("endorsement", rounds, *subject_of(endorsement), tally)


def is_well_formed(endorsement: Endorsement, members: int, rounds: int) -> bool:
    return (
        endorsement.signature.agent < members
        and all(len(digest) == DIGEST_BYTES for digest in subject_of(endorsement))
        and len(endorsement.tally) == members
        and all(each.rounds <= rounds and 0 <= each.share <= 1 for each in endorsement.tally)
    )


def is_valid(endorsement: Endorsement, verifier: Verifying, members: int, rounds: int) -> bool:
    return is_well_formed(endorsement, members, rounds) and verifier.verify(
        endorsed_statement(endorsement, rounds), endorsement.signature
    )


class EndorsementCount:
    def __init__(self, verifier: Verifying, quorums: Quorums, rounds: int) -> None:
        self._verifier = verifier
        self._quorums = quorums
        self._rounds = rounds
        # One for each member: the first that we saw, until there is a majority, and then only for its model.
        self.by_member: dict[int, Endorsement] = {}
        self.certified: Subject | None = None

    @property
    def most_alike(self) -> int:
        return max(Counter(map(subject_of, self.by_member.values())).values(), default=0)

    def received(self, endorsements: Sequence[Endorsement]) -> None:
        if len(endorsements) > self._quorums.members:
            return
        valid = {each.signature.agent: each for each in endorsements if self._counts(each)}
        # A majority that comes together stands by itself, whatever else its liars have signed for us.
        for pool in (valid, valid | self.by_member):
            if self.certified is None:
                for subject, count in Counter(map(subject_of, pool.values())).items():
                    if count >= self._quorums.majority:
                        self.certified = subject
        both = [*valid.values(), *self.by_member.values()]
        self.by_member = {each.signature.agent: each for each in both if self._is_relevant(each)}

    def _is_relevant(self, endorsement: Endorsement) -> bool:
        return self.certified in (None, subject_of(endorsement))

    def _counts(self, endorsement: Endorsement) -> bool:
        if self.by_member.get(endorsement.signature.agent) == endorsement:
            return True
        return self._is_relevant(endorsement) and is_valid(
            endorsement, self._verifier, self._quorums.members, self._rounds
        )
