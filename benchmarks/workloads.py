"""The work that both sides are given, and the meters that both carry. It needs only numpy."""

import json
import os
import re
import socket
import stat
import struct
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
HONEST, ATTACKERS, BATCH_SIZE = 16, 4, 64
STEP_SIZE = 0.01
WARMUP_ROUNDS = 5
JOB_VARIABLE = "BENCHMARK_JOB"
# Linux's struct tcp_info, as far as tcpi_bytes_sent and tcpi_bytes_retrans.
TCP_INFO = struct.Struct("200xQQ")


@lru_cache(maxsize=1)
def vectors(n: int, d: int) -> Values:
    return np.random.default_rng(0).standard_normal((n, d), np.float32)


class Job(NamedTuple):
    """A real run with a trivial step: each round's gradient is a slice of some fixed noise."""

    folder: str
    workers: int
    parameters: int
    timed_rounds: int

    @classmethod
    def inherited(cls) -> Job:
        return cls(*json.loads(os.environ[JOB_VARIABLE]))

    @property
    def rounds(self) -> int:
        # Two more, so that nobody is saving its model while another's last round is timed.
        return WARMUP_ROUNDS + self.timed_rounds + 2

    def noise(self, worker: int) -> Values:
        return np.random.default_rng(worker).standard_normal(self.parameters + 16 * self.rounds, np.float32)

    def gradient(self, noise: Values, round: int) -> Values:
        return noise[16 * round :][: self.parameters]

    def cost(self, processes: int) -> Cost:
        """Summed over the processes."""
        readings = [Cost(*json.loads(path.read_text())) for path in Path(self.folder).glob("*.cost")]
        if len(readings) != processes:
            raise SystemExit(f"only {len(readings)} of {processes} processes ran every round")
        return Cost(*map(sum, zip(*readings, strict=True)))


class Cost(NamedTuple):
    """Of one round."""

    cpu_seconds: float
    bytes: float


class Meter:
    """All that this process's threads use and send in the timed rounds."""

    def __init__(self, job: Job) -> None:
        self._job, self._rounds, self._began, self._sockets = job, 0, np.zeros(2), Sockets()

    def round_began(self) -> None:
        if self._rounds == WARMUP_ROUNDS:
            self._began = self._read()
        elif self._rounds == WARMUP_ROUNDS + self._job.timed_rounds:
            cost = (self._read() - self._began) / self._job.timed_rounds
            Path(self._job.folder, f"{os.getpid()}.cost").write_text(json.dumps(cost.tolist()))
        self._rounds += 1

    def _read(self) -> NDArray[np.float64]:
        return np.array([time.process_time(), self._sockets.bytes_sent()])


class Sockets:
    """Asks Linux what this process has sent over TCP, so that every library's bytes are counted alike: with
    TLS and HTTP/2, and without TCP's headers and retransmissions."""

    def __init__(self) -> None:
        # By inode, so that a socket still counts once it has closed.
        self._sent: dict[int, int] = {}

    def bytes_sent(self) -> int:
        for path in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                if stat.S_ISSOCK((found := path.stat()).st_mode):
                    with socket.fromfd(int(path.name), socket.AF_INET, socket.SOCK_STREAM) as copy:
                        info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
                    sent, sent_again = TCP_INFO.unpack(info)
                    self._sent[found.st_ino] = sent - sent_again
        return sum(self._sent.values())


def peak_bytes(pid: int) -> int:
    """The most memory that a process has held."""
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0
