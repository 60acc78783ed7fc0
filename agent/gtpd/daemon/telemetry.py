"""What an agent tells of its run: the status after each round, and now and then a record."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from gtpd.daemon.startup import EnrolledAgent
from gtpd.errors import RunError, first_cause
from gtpd.plan import Plan
from gtpd.replica import AgentReplica
from gtpd.rules.rule import Rule, Verdict
from gtpd.state.folder import StateFolder
from gtpd.state.history import Pace, Record, append_record, record_due, rewind_history
from gtpd.state.records import CountSketch, RecordBuilder
from gtpd.state.status import NeighbourStatus, Status, encode_status, finite, read_status, write_status
from gtpd.training.flat_model import FlatModel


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

    def read(self) -> Pace:
        """Call just after `round_ended`."""
        rounds, self._rounds = self._rounds, -1
        seconds, cpu_seconds = time.monotonic() - self._began, time.process_time() - self._cpu_began
        return Pace(rounds=rounds, seconds=seconds, cpu_seconds=cpu_seconds) if rounds > 0 else Pace()


log = logging.getLogger(__name__)
SMOOTHING = 0.1
# For the metrics. A distance between two models is estimated to about a fifth.
PROJECTIONS = 16


class Recorder:
    def __init__(
        self,
        plan: Plan,
        folder: StateFolder,
        status: Status,
        replica: AgentReplica,
        flat_model: FlatModel,
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._status = status
        self._replica = replica
        self._flat_model = flat_model
        self._records = RecordBuilder([replica.neighbours], CountSketch(flat_model.size, plan.seed))
        self._stopwatch = Stopwatch()
        if records := rewind_history(folder.history, replica.committed.round):
            self._show(records[-1])

    def round_ended(self, round: int, verdict: Verdict) -> None:
        committed = self._replica.committed
        self._records.add(verdict, self._replica.losses)
        self._status.round, self._status.loss = committed.round, finite(self._replica.losses[0])
        columns = (verdict.present, verdict.kept, verdict.trust, verdict.scores, verdict.clip)
        for view, *row in zip(self._status.neighbours, *(c.tolist()[0] for c in columns), strict=True):
            _update(view, *row)
        self._stopwatch.round_ended()

        if record_due(round, committed.round + 1, self._plan.rounds):
            decision, pace = committed.state["decision"], self._stopwatch.read()
            [record] = self._records.close(
                committed.round, decision, verdict, [self._flat_model.evaluate(decision[0])], pace
            )
            append_record(self._folder.history, record)
            self._show(record)
            metrics = {name: value and float(f"{value:.4g}") for name, value in self._status.metrics.items()}
            distrusted = [view.index for view in self._status.neighbours if view.distrusted]
            log.info("progress", extra={"round": record.round, "metrics": metrics, "distrusted": distrusted})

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
    was_distrusted = view.distrusted
    view.kept += kept
    view.dropped += not kept
    view.scores, view.clip = list(map(finite, scores)), list(map(finite, clip))
    view.trust = _smooth(view.trust, trust)
    view.weight = _smooth(view.weight, sum(clip) / len(clip) if kept else 0.0)
    if view.distrusted != was_distrusted:
        log.info("distrusted" if view.distrusted else "trusted again", extra={"neighbour": view.index})


def _smooth(mean: float | None, value: float) -> float | None:
    return finite(value if mean is None else mean + SMOOTHING * (value - mean))


STATUS_SECONDS = 0.25


def first_status(enrolled: EnrolledAgent, rule: Rule, round: int) -> Status:
    plan = enrolled.plan
    neighbours = [NeighbourStatus(neighbour.index, neighbour.name) for neighbour in plan.neighbours]
    # An agent that has nothing left to learn keeps what it learnt of its neighbours.
    if round >= plan.rounds and (earlier := read_status(enrolled.folder)):
        neighbours = earlier.neighbours
        for view in neighbours:
            view.connected = False
    return Status(
        index=plan.index,
        name=plan.name,
        rule=plan.rule.name,
        rounds=plan.rounds,
        channels=list(rule.channels),
        neighbours=neighbours,
        round=round,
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
