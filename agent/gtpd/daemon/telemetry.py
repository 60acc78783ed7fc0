"""What an agent tells of its run: the status after each round, and now and then a record."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from torch import Tensor

from gtpd.daemon.startup import EnrolledAgent
from gtpd.errors import RunError, first_cause
from gtpd.rules.rule import Verdict
from gtpd.state.folder import StateFolder
from gtpd.state.history import Pace, Record, append_record, read_history, record_due, rewind_history
from gtpd.state.records import CountSketch, RecordBuilder, model_digest
from gtpd.state.status import (
    NeighbourStatus,
    Status,
    discounted,
    encode_status,
    finite,
    read_status,
    write_status,
)
from gtpd.training.flat_model import FlatModel
from gtpd.training.local_update import local_steps_of

log = logging.getLogger(__name__)
SMOOTHING = 0.1
# For the metrics. A distance between two models is estimated to about a fifth.
PROJECTIONS = 16


STATUS_SECONDS = 0.25


class Stopwatch:
    """Times from the end of one round to the end of later ones.

    The first round after the start, and after each reading, is left out. It holds start-up or evaluation:
    our own, and the neighbours' that we waited for.
    """

    def __init__(self) -> None:
        self._rounds = -1
        self._began = self._cpu_began = 0.0

    def round_ended(self) -> None:
        self._rounds += 1
        if self._rounds == 0:
            self._began, self._cpu_began = time.monotonic(), time.process_time()

    def restart(self) -> None:
        """After an evaluation, where there may be only one round before the next."""
        self._rounds = -1
        self.round_ended()

    def read(self) -> Pace:
        """Call just after `round_ended`."""
        rounds, self._rounds = self._rounds, -1
        seconds, cpu_seconds = time.monotonic() - self._began, time.process_time() - self._cpu_began
        return Pace(rounds=rounds, seconds=seconds, cpu_seconds=cpu_seconds) if rounds > 0 else Pace()


class Recorder:
    """It starts after `status.round`."""

    def __init__(
        self, enrolled: EnrolledAgent, status: Status, model: FlatModel, bytes_sent: Callable[[], int]
    ) -> None:
        plan = enrolled.plan
        self._rounds, self._history = plan.rounds, enrolled.folder.history
        self._status, self._model, self._bytes_sent = status, model, bytes_sent
        self._local_steps = local_steps_of(plan, model.task) or 1
        self._sketch = CountSketch(model.size, plan.seed)
        self._records = RecordBuilder([[view.index for view in status.neighbours]], self._sketch)
        self._stopwatch = Stopwatch()
        self._consensus = plan.rule.is_consensus
        self._shares: dict[int, float] = defaultdict(float)
        self._standings: dict[int, str] = {}
        self._sent_before = 0
        if records := rewind_history(self._history, status.round):
            self._sent_before = records[-1].bytes_sent or 0
            self._show(records[-1])

    def round_ended(
        self, round: int, following: int, verdict: Verdict, decision: Tensor, losses: Sequence[float]
    ) -> None:
        """`decision` is (1, d)."""
        self._records.add(verdict, losses)
        self._status.round, self._status.loss = following - 1, finite(losses[0])
        columns = (verdict.present, verdict.kept, verdict.trust, verdict.scores, verdict.clip)
        for view, *row in zip(self._status.neighbours, *(c.tolist()[0] for c in columns), strict=True):
            _update(view, *row)
        self._weigh(verdict.present.tolist()[0])
        self._stopwatch.round_ended()

        if record_due(round, following, self._rounds, self._local_steps):
            pace = self._stopwatch.read()
            [record] = self._records.close(
                following - 1, decision, verdict, [self._model.evaluate(decision[0])], pace
            )
            record.shares, self._shares = dict(self._shares), defaultdict(float)
            # Under gt-pd-c the run has no result until the members have agreed.
            if record.round >= self._rounds and not self._consensus:
                record.model_digest = model_digest(
                    self._model.state_dict(decision[0]), self._model.task.model
                )
            self._append(record)
            if self._local_steps > 1:
                self._stopwatch.restart()
            metrics = {name: value and float(f"{value:.4g}") for name, value in self._status.metrics.items()}
            doubted = {
                "distrusted": [view.index for view in self._status.neighbours if view.distrusted],
                "discounted": [view.index for view in self._status.neighbours if view.discounted],
            }
            log.info("progress", extra={"round": record.round, "metrics": metrics, **doubted})

    def agreed(self, decision: Tensor, digest: str, *, changed: bool) -> None:
        """Makes the last record that of the agreed model (d,), which may not be the one we ended with."""
        last = [record for record in read_history(self._history) if record.round == self._rounds]
        record = last[-1] if last else Record(round=self._rounds, rounds_run=0)
        if changed or not last:
            record.metrics, record.decision_sketch = self._model.evaluate(decision), self._sketch(decision)
        record.model_digest = self._status.model_digest = digest
        self._status.round = self._rounds
        rewind_history(self._history, self._rounds - 1)
        self._append(record)

    def _weigh(self, present: Sequence[bool]) -> None:
        """Finds whose updates count for little. One that is simply absent is not said to be discounted."""
        status, views = self._status, self._status.neighbours
        if self._consensus:
            self._add_shares()
            # The absent would bring the median to 0.
            there = (view for view in views if view.connected)
            weights = {status.index: status.mean_share} | {view.index: view.mean_share for view in there}
        else:
            weights = {view.index: view.weight for view in views}
        low = discounted({agent: weight for agent, weight in weights.items() if weight is not None})
        status.discounted = status.index in low
        for view, heard in zip(views, present, strict=True):
            view.discounted = view.index in low and view.trust is not None and (heard or view.connected)
            if view.standing != self._standings.get(view.index, "") and (view.standing or heard):
                self._standings[view.index] = view.standing
                log.info(view.standing or "trusted again", extra={"neighbour": view.index})

    def _add_shares(self) -> None:
        status = self._status
        shares = {view.index: view.share or 0.0 for view in status.neighbours}
        # A round that we skipped shows nothing.
        if any(view.share is not None for view in status.neighbours):
            shares[status.index] = max(0.0, 1 - sum(shares.values()))
            members: list[Status | NeighbourStatus] = [status, *status.neighbours]
            for member in members:
                member.mean_share = _smooth(member.mean_share, shares[member.index])
                self._shares[member.index] += shares[member.index]

    def _append(self, record: Record) -> None:
        record.out = [view.index for view in self._status.neighbours if view.out]
        record.bytes_sent = self._sent_before + self._bytes_sent()
        append_record(self._history, record)
        self._show(record)

    def _show(self, record: Record) -> None:
        self._status.loss = None if record.loss is None else finite(record.loss)
        self._status.metrics = {name: finite(value) for name, value in record.metrics.items()}
        # Summing a count sketch's buckets gives a smaller count sketch.
        self._status.projections = [sum(record.decision_sketch[n::PROJECTIONS]) for n in range(PROJECTIONS)]
        self._status.evaluated_round = record.round


def _update(
    view: NeighbourStatus, present: bool, kept: bool, trust: float, scores: list[float], clip: list[float]
) -> None:
    if not present:
        view.missing += 1
        return
    view.kept += kept
    view.dropped += not kept
    view.scores, view.clip = list(map(finite, scores)), list(map(finite, clip))
    view.trust = _smooth(view.trust, trust)
    view.weight = _smooth(view.weight, sum(clip) / len(clip) if kept else 0.0)


def _smooth(mean: float | None, value: float) -> float | None:
    return finite(value if mean is None else mean + SMOOTHING * (value - mean))


def first_status(enrolled: EnrolledAgent, channels: Sequence[str], round: int) -> Status:
    plan = enrolled.plan
    neighbours = [NeighbourStatus(neighbour.index, neighbour.name) for neighbour in plan.neighbours]
    # An agent that has nothing left to learn keeps what it learnt of its neighbours.
    earlier = read_status(enrolled.folder) if round >= plan.rounds else None
    if earlier:
        neighbours = earlier.neighbours
        for view in neighbours:
            view.connected = False
    return Status(
        index=plan.index,
        name=plan.name,
        rule=plan.rule.name,
        rounds=plan.rounds,
        channels=list(channels),
        neighbours=neighbours,
        round=round,
        mean_share=earlier.mean_share if earlier else None,
        discounted=bool(earlier and earlier.discounted),
        address=enrolled.identity.listen or "",
        certificate_expiry=enrolled.identity.credentials.expiry,
    )


@asynccontextmanager
async def in_background(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Runs `work` for as long as the block does. If it fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        task = group.create_task(work)
        yield
        task.cancel()


@asynccontextmanager
async def reporting(folder: StateFolder, status: Status) -> AsyncIterator[None]:
    # A busy disk must not hold up the event loop, and the last write must be the last to land.
    writer = ThreadPoolExecutor(1, "status")

    def write(*, durable: bool = False) -> Future[None]:
        status.updated = time.time()
        return writer.submit(write_status, folder, encode_status(status), durable=durable)

    async def keep_writing() -> None:
        while True:
            await asyncio.wrap_future(write())
            await asyncio.sleep(STATUS_SECONDS)

    try:
        async with in_background(keep_writing()):
            yield
    except asyncio.CancelledError:
        if status.phase != "finished":
            status.phase, status.reason = "stopped", ""
        raise
    except Exception as error:
        status.phase, status.reason = "failed", str(first_cause(error))
        raise
    finally:
        # If the disk is full, the error already on its way says so.
        with suppress(RunError):
            write(durable=True).result()
