"""Candidates, the proposals that are made of them, and the candidate that a set of proposals chooses."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from gtpd.rounds.quorums import Quorums
from gtpd.signing import DIGEST_BYTES, Signing, statement
from gtpd.v1.agreement_pb2 import Candidate, Proposal


@dataclass(frozen=True)
class Choice:
    digest: bytes
    holders: Sequence[int]  # who claim to hold its model; they are more than f


class Nominations:
    """Each member's candidate: the first that we saw."""

    def __init__(self, keyring: Signing, quorums: Quorums, rounds: int) -> None:
        self._keyring = keyring
        self._quorums = quorums
        self._rounds = rounds
        self.candidates: dict[int, Candidate] = {}
        # There can be only one candidate with a strong certificate, since honest agents sign only one.
        self.strong: Sequence[Candidate] = ()

    def nominate(self, digest: bytes) -> Candidate:
        own = Candidate(digest=digest, signature=self._keyring.sign(self._statement(digest)))
        self.candidates[self._keyring.index] = own
        self._count()
        return own

    def received(self, candidates: Sequence[Candidate]) -> None:
        if len(candidates) > self._quorums.members:
            return
        for candidate in candidates:
            if candidate.signature.agent not in self.candidates and self._is_signed(candidate):
                self.candidates[candidate.signature.agent] = candidate
        self._count()

    def received_proposal(self, value: bytes) -> None:
        """Takes its strong certificate, if it has one and we have none."""
        if not self.strong and self._is_strong(strong := _parse(value).strong):
            self.strong = [Candidate(digest=each.digest, signature=each.signature) for each in strong]
            for each in self.strong:
                each.DiscardUnknownFields()

    def signers(self) -> dict[bytes, list[int]]:
        signers = defaultdict(list)
        for member, candidate in self.candidates.items():
            signers[candidate.digest].append(member)
        return signers

    def choose(self, values: Mapping[int, bytes]) -> Choice | None:
        """From the proposals of these members, and from nothing else, so that everyone chooses alike.

        Without a strong certificate, it is the candidate that a majority is nearest to. An honest candidate
        has a majority within the honest models' diameter, so the winner has too, and one of them is honest.
        """
        claims: dict[bytes, dict[int, float]] = defaultdict(dict)
        for member, value in sorted(values.items()):
            proposal = _parse(value)
            if self._is_strong(proposal.strong):
                return choice_of(proposal.strong)
            for entry in proposal.distances[: self._quorums.members]:
                if 0 <= entry.distance < math.inf:
                    claims[entry.digest][member] = entry.distance
        majority = self._quorums.majority
        ranked = [
            (sorted(distances.values())[majority - 1], digest)
            for digest, distances in claims.items()
            if len(distances) >= majority
        ]
        if not ranked:
            return None
        _, digest = min(ranked)
        return Choice(digest, list(claims[digest]))

    def _count(self) -> None:
        for digest, count in Counter(each.digest for each in self.candidates.values()).items():
            if count >= self._quorums.strong and not self.strong:
                alike = [each for each in self.candidates.values() if each.digest == digest]
                self.strong = alike[: self._quorums.strong]

    def _is_strong(self, candidates: Sequence[Candidate]) -> bool:
        return (
            len({each.signature.agent for each in candidates}) == len(candidates) == self._quorums.strong
            and len({each.digest for each in candidates}) == 1
            and all(self._is_signed(each) for each in candidates)
        )

    def _is_signed(self, candidate: Candidate) -> bool:
        return (
            len(candidate.digest) == DIGEST_BYTES
            and candidate.signature.agent < self._quorums.members
            and self._keyring.verify(self._statement(candidate.digest), candidate.signature)
        )

    def _statement(self, digest: bytes) -> bytes:
        return statement("candidate", self._rounds, digest)


def choice_of(strong: Sequence[Candidate]) -> Choice:
    return Choice(strong[0].digest, [each.signature.agent for each in strong])


def _parse(value: bytes) -> Proposal:
    try:
        return Proposal.FromString(value)
    except DecodeError:
        return Proposal()
