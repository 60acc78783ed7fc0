"""A round of `gt-pd-c`: updates, then ballots. Events and the time go in; messages and work to do come out.

A driver calls `publish`, polls `collect`, calls `vote`, and polls `tally`. Agents that count the same ballots
get the same outcome. A liar or a late message can make them count different ones. Their states then differ a
little, which the decision messages mend, and the end of the run settles.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from gtpd.rounds.machine import GiveUp, Wait, stalled
from gtpd.rounds.timing import GRACE_ROUNDS, StragglerPolicy, Timing
from gtpd.rounds.transcript import ROUNDS_AHEAD, ROUNDS_BEHIND, Ballot, Claims, Said, Transcript
from gtpd.rounds.transfers import BYTES_PER_SECOND
from gtpd.rules.exact import median_votes
from gtpd.signing import DIGEST_BYTES
from gtpd.v1 import consensus_pb2 as wire
from gtpd.v1.consensus_pb2 import ConsensusMessage

# The shortest wait for a missing update before everyone who holds it is asked.
SHORTEST_FETCH = 0.05
NO_UPDATE = bytes(DIGEST_BYTES)


@dataclass(frozen=True)
class Collected:
    """Vote on these. Both are by member, the agent itself included."""

    updates: Mapping[int, bytes]
    claims: Mapping[int, Claims]
    # Whether `vote` needs the round's slice of our state.
    wants_slice: bool


@dataclass(frozen=True)
class Tally:
    """End `round` with these, then run `following`."""

    round: int
    following: int
    # The others have left the next round already: make no update for it, and cast no vote.
    behind: bool
    # Each member's update and its agreed weight. None if there were too few ballots to tell.
    updates: Mapping[int, tuple[bytes, int]] | None
    # Slices of other states than ours, each with how many agents it counts for, and our own slice's count.
    slices: Sequence[tuple[bytes, int]] = ()
    own_count: int = 0
    claims: Mapping[int, Claims] = field(default_factory=dict)


class Voting:
    def __init__(self, transcript: Transcript, timing: Timing, now: float) -> None:
        self._transcript, self._timing = transcript, timing
        # Each agent that misses a ballot needs mending, so a straggler's reserve is a whole deadline.
        self._stragglers = StragglerPolicy(
            transcript.peers, timing.round_deadline, now, timing.round_deadline
        )
        self._starting_until: float | None = now + timing.startup
        self._first_wait = True
        self._behind = False
        self._ready_at: float | None = None
        self._outvoted_at = math.inf
        self._voters: dict[int, Ballot] = {}
        self._fetching_since: float | None = None

    @property
    def round(self) -> int:
        return self._transcript.round

    @property
    def lag(self) -> float:
        """How far behind us an honest agent may be that is still making its update, or evaluating."""
        return GRACE_ROUNDS * self._stragglers.round_time.seconds

    def publish(self, values: bytes, claims: Claims, to: Iterable[int] | None = None) -> None:
        """Signs the round's update and sends it. Only a liar chooses `to` whom."""
        transcript = self._transcript
        update = transcript.store.sign(self.round, values)
        transcript.store.put(update)
        transcript.own.said[self.round], transcript.own.claimed = Said(True, claims), self.round
        message = ConsensusMessage(tracking=wire.Tracking(update=update.to_wire(), **vars(claims)))
        message.tracking.update.signature.ClearField("certificate")
        transcript.announce(message, to)

    def follow(self, claims: Claims) -> None:
        """In place of `publish` and `vote`, while `behind`."""
        self._transcript.own.said[self.round] = Said(claims=claims)

    def collect(self, now: float) -> Collected | Wait | GiveUp:
        transcript = self._transcript
        if wait := self._await("updates", lambda said: said.answered, now):
            return wait
        held = {
            n: transcript.store.first(self.round, n)
            for n in transcript.counted()
            if n not in transcript.store.proofs
        }
        claims = transcript.claims()
        for n in claims:
            transcript.members[n].differs = claims[n].state != claims[transcript.index].state
        updates = {n: update.values for n, update in held.items() if update}
        return Collected(updates, claims, wants_slice=bool(self._slice_recipients()))

    def vote(self, weights: bytes, slice: bytes = b"", to: Iterable[int] | None = None) -> None:
        """`weights` are for what `collect` last gave. Only a liar chooses `to` whom."""
        transcript = self._transcript
        if slice:
            decision = wire.Decision(round=self.round, digest=hashlib.sha256(slice).digest())
            if self._sends_values():
                decision.values = slice
            transcript.say(ConsensusMessage(decision=decision), self._slice_recipients())
        held = (transcript.store.first(self.round, n) for n in range(len(transcript.members)))
        digests = [update.digest if update else NO_UPDATE for update in held]
        transcript.own.said[self.round].ballot = Ballot(digests, weights)
        ballot = wire.Ballot(round=self.round, digests=b"".join(digests), weights=weights)
        transcript.announce(ConsensusMessage(ballot=ballot), to)

    def tally(self, now: float) -> Tally | Wait | GiveUp:
        transcript = self._transcript
        if self._fetching_since is None:
            if wait := self._await("ballots", lambda said: said.ballot is not None, now):
                return wait
            self._fetching_since, self._voters = now, transcript.ballots()
            transcript.elected = self._elect(self._voters)
        if wait := self._fetch(now):
            return wait
        found = {
            n: (transcript.store.get(self.round, n, digest), weight)
            for n, (digest, weight) in transcript.elected.items()
        }
        updates = {n: (update.values, weight) for n, (update, weight) in found.items() if update}
        reached, quorate = transcript.reached(), len(self._voters) > transcript.quorums.liars
        following = reached if reached > self.round + ROUNDS_AHEAD else self.round + 1
        slices, own_count = self._slices() if quorate else ([], 0)
        tally = Tally(
            self.round,
            following,
            following < reached,
            updates if quorate else None,
            slices,
            own_count,
            transcript.claims(),
        )
        transcript.begin(following)
        self._fetching_since, self._stragglers.began, self._behind = None, now, tally.behind
        return tally

    def _await(self, what: str, has: Callable[[Said], bool], now: float) -> Wait | GiveUp | None:
        """None once a majority has answered, and the others have had their time."""
        transcript = self._transcript
        if self._ready_at is None:
            self._ready_at = now
            if self._first_wait:
                self._stragglers.round_time.presume(now - self._stragglers.began)
        peers = [n for n in transcript.counted() if n != transcript.index]
        silent = {n for n in peers if not has(transcript.said(n))}
        missing = {n for n in silent if transcript.members[n].claimed <= self.round}
        starting_until, behind = self._starting_until or -math.inf, transcript.reached() > self.round + 1
        if not behind:
            heard, needed = len(peers) - len(missing), transcript.quorums.majority - 1
            if self._timing.wait == "strict":
                needed = max(needed, len(peers))
            # While we only follow, the others may be waiting for us, so we must not wait for them for ever.
            if heard < needed and not self._behind:
                reason = (
                    f"has {what} from {heard} of the {needed} neighbours that it needs for round {self.round}"
                )
                latest = sorted((transcript.members[n].heard_at for n in peers), reverse=True)[
                    needed - 1 : needed
                ]
                since = max([self._ready_at, *latest])
                return stalled(reason, self._timing, self._stragglers, since, now, starting_until)
            if not self._behind and now < (
                due := self._answers_due(missing, needed - len(peers) + len(silent))
            ):
                return Wait(due)
            if self._starting_until:
                if now < starting_until and any(transcript.unheard(n) for n in missing):
                    return Wait(starting_until)
                # Time spent waiting for others to start says nothing of a round's length.
                began = max(self._stragglers.began, transcript.joined_at)
                self._stragglers.round_time.presume(max(self._stragglers.round_time.seconds, now - began))
                self._starting_until = None
            if until := self._stragglers.wait_for({n for n in missing if transcript.speaking(n)}, now):
                until = min(until, self._cut_off(now)) if what == "updates" else until
                if now < until:
                    return Wait(until)
            if what == "ballots" and now < (due := self._first_slices_due(missing)):
                return Wait(due)
        typical = (
            what == "updates" and not behind and transcript.own.claimed == self.round and not self._first_wait
        )
        self._stragglers.round_closed(missing, self._ready_at, now, typical=typical)
        self._ready_at, self._outvoted_at, self._first_wait = None, math.inf, False
        return None

    def _answers_due(self, missing: Set[int], lacking: int) -> float:
        """A member that claims a later round may have skipped this one, so it counts as heard. But a liar can
        claim any round, so not while enough others are still likely to answer."""
        transcript = self._transcript
        if lacking <= 0 or transcript.reached() > self.round:
            return -math.inf
        members = (transcript.members[n] for n in missing)
        heard = sorted((max(m.heard_at, transcript.joined_at) for m in members if m.connected), reverse=True)
        return heard[lacking - 1] + self._stragglers.longest if len(heard) >= lacking else -math.inf

    def _cut_off(self, now: float) -> float:
        """Once others have voted they are waiting for us. If we waited on for an update that its author
        withholds, it would be we who were left out. Should it be elected, they pass it on."""
        if len(self._transcript.ballots()) > self._transcript.quorums.liars:
            self._outvoted_at = min(self._outvoted_at, now)
        return self._outvoted_at + self._stragglers.round_time.seconds

    def _first_slices_due(self, missing: Set[int]) -> float:
        """In round 1 a ballot may be queued behind a whole model, which no round's time allows for."""
        transcript = self._transcript
        if self.round > 1 or self._ready_at is None or len(self._alike()) >= transcript.quorums.majority:
            return -math.inf
        if not any(transcript.members[n].differs and transcript.speaking(n) for n in missing):
            return -math.inf
        return self._ready_at + len(transcript.peers) * transcript.slice_bytes(1) / BYTES_PER_SECOND

    def _elect(self, ballots: Mapping[int, Ballot]) -> dict[int, tuple[bytes, int]]:
        """Each author's version that most ballots name, with its median weight if that is above 0."""
        transcript = self._transcript
        if not ballots:
            return {}
        votes = np.stack([np.frombuffer(weights, np.uint8) for _, weights in ballots.values()])
        versions = []
        for author, named in enumerate(zip(*(digests for digests, _ in ballots.values()), strict=True)):
            version = named[0]
            if named.count(version) < len(named):
                [(version, _)] = Counter(named).most_common(1)
                votes[:, author] *= np.array([digest == version for digest in named])
            versions.append(version)
            if (held := transcript.store.first(self.round, author)) and author not in transcript.store.proofs:
                # Another version would be a proof.
                for voter, digest in zip(ballots, named, strict=True):
                    if digest not in (held.digest, NO_UPDATE):
                        transcript.ask(voter, author, digest)
        weights = median_votes(votes).tolist()
        return {author: (versions[author], weight) for author, weight in enumerate(weights) if weight}

    def _fetch(self, now: float) -> Wait | None:
        """Gets each elected update that its author did not send us: from one voter first, then from all."""
        transcript = self._transcript
        assert self._fetching_since is not None
        lacking = {
            n: digest
            for n, (digest, _) in transcript.elected.items()
            if not transcript.store.get(self.round, n, digest)
        }
        give_up = self._fetching_since + self._stragglers.grace
        if not lacking or now >= give_up or transcript.reached() > self.round + ROUNDS_BEHIND:
            return None
        ask_all = self._fetching_since + max(SHORTEST_FETCH, self._stragglers.round_time.seconds)
        for author, digest in lacking.items():
            holders = [
                n for n, (digests, _) in self._voters.items() if digests[author] == digest and n != author
            ]
            turn = self.round % max(1, len(holders))
            for holder in holders if now >= ask_all else holders[turn : turn + 1]:
                transcript.ask(holder, author, digest)
        return Wait(ask_all if now < ask_all else give_up)

    def _slice_recipients(self) -> list[int]:
        """Nobody needs our slice if a majority holds some other state."""
        transcript = self._transcript
        differing = [
            n for n in transcript.counted() if transcript.members[n].differs and transcript.speaking(n)
        ]
        if differing:
            claims = transcript.claims()
            [(state, holders)] = Counter(each.state for each in claims.values()).most_common(1)
            if holders >= transcript.quorums.majority and state != claims[transcript.index].state:
                return []
        return differing

    def _alike(self) -> list[int]:
        """Those who claim our state, ourselves too."""
        claims = self._transcript.claims()
        return [n for n in claims if claims[n].state == claims[self._transcript.index].state]

    def _sends_values(self) -> bool:
        alike = self._alike()
        # Scrambled, so that a liar's turn does not keep falling on the same slice.
        return alike[hash((self.round, 0)) % len(alike)] == self._transcript.index

    def _slices(self) -> tuple[list[tuple[bytes, int]], int]:
        """A voter whose slice we lack counts for ours, as do those who make the number up to 2f + 1."""
        transcript = self._transcript
        said = {n: transcript.said(n) for n in {*self._voters, transcript.index}}
        values = {each.slice_digest: each.slice for each in said.values() if each.slice}
        if not values:
            return [], 0
        counted = [*said]
        total = max(len(counted), 2 * transcript.quorums.liars + 1)
        if total % 2 == 0:
            # A tie goes to the state that has missed least. With more than 2f + 1, a liar may count twice.
            counted.append(max(said, key=lambda n: (claims.streak if (claims := said[n].claims) else 0, -n)))
        counts = Counter(said[n].slice_digest for n in counted if said[n].slice_digest in values)
        return [(values[digest], count) for digest, count in counts.items()], (total | 1) - counts.total()
