"""Hosts of our own on this machine, joined by slow links. It needs Linux, root and iproute2.

Each host is a network namespace whose only way out is a TUN device. One process carries the IP packets
between them, since not every kernel has netem. TCP runs from end to end, and meets the delay and the queues.
"""

import ctypes
import fcntl
import heapq
import multiprocessing
import os
import select
import shutil
import struct
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from multiprocessing.process import BaseProcess

CLONE_NEWNET, TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x40000000, 0x400454CA, 0x1, 0x1000
MTU = 1500
# Where an IPv4 header has the last byte of its destination.
DESTINATION = 19
# A link drops a packet that would have to queue for longer.
QUEUE_SECONDS = 0.2
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Hosts:
    """With no namespaces, every host is this machine's loopback."""

    namespaces: Sequence[int] = ()

    def address(self, host: int) -> str:
        return f"10.77.0.{host + 1}" if self.namespaces else "127.0.0.1"

    @contextmanager
    def running(self, host: int, main: Callable[..., object], *arguments: object) -> Iterator[BaseProcess]:
        def there() -> None:
            if self.namespaces:
                _checked(LIBC.setns(self.namespaces[host], CLONE_NEWNET))
            main(*arguments)

        process = multiprocessing.get_context("fork").Process(target=there)
        process.start()
        try:
            yield process
        finally:
            process.kill()
            process.join()


LOOPBACK = Hosts()


def can_shape() -> bool:
    if not shutil.which("ip") or not shutil.which("unshare") or not os.access("/dev/net/tun", os.W_OK):
        return False
    return subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode == 0


@contextmanager
def shaped(bits_per_second: Sequence[float], round_trip: float) -> Iterator[Hosts]:
    """One host for each rate, which is that of its uplink and, separately, of its downlink."""
    with ExitStack() as stack:

        def opened(path: str, flags: int = os.O_RDONLY) -> int:
            stack.callback(os.close, descriptor := os.open(path, flags))
            return descriptor

        home, devices = opened("/proc/thread-self/ns/net"), []
        hosts = Hosts(namespaces := [])
        try:
            for host in range(len(bits_per_second)):
                _checked(LIBC.unshare(CLONE_NEWNET))
                namespaces.append(opened("/proc/thread-self/ns/net"))
                devices.append(opened("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK))
                fcntl.ioctl(devices[-1], TUNSETIFF, struct.pack("16sH22x", b"wan", IFF_TUN | IFF_NO_PI))
                script = (
                    f"address add {hosts.address(host)}/24 dev wan\n"
                    f"link set dev wan mtu {MTU} txqueuelen 10000 up\nlink set dev lo up\n"
                )
                subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
        finally:
            _checked(LIBC.setns(home, CLONE_NEWNET))
        stack.enter_context(LOOPBACK.running(0, _carry, devices, bits_per_second, round_trip / 2))
        yield hosts


@dataclass
class _Link:
    bits_per_second: float
    free_at: float = 0.0

    def passes(self, packet: bytes, now: float) -> float | None:
        """When its last bit is through, or None if it is dropped."""
        if self.free_at > now + QUEUE_SECONDS:
            return None
        self.free_at = max(self.free_at, now) + 8 * len(packet) / self.bits_per_second
        return self.free_at


def _carry(devices: list[int], rates: Sequence[float], delay: float) -> None:
    """A packet queues for its sender's uplink, is delayed, and queues for its receiver's downlink."""
    uplinks, downlinks = dict(zip(devices, map(_Link, rates), strict=True)), list(map(_Link, rates))
    # When a packet next moves, a tie-breaker, whether it has passed the downlink, and the packet.
    travelling: list[tuple[float, int, bool, bytes]] = []
    order = count()
    while True:
        ready, _, _ = select.select(devices, [], [], 0 if travelling else None)
        now = time.monotonic()
        for device in ready:
            with suppress(BlockingIOError):
                while packet := os.read(device, MTU):
                    known = packet[0] >> 4 == 4 and 0 < packet[DESTINATION] <= len(devices)
                    if known and (sent := uplinks[device].passes(packet, now)):
                        heapq.heappush(travelling, (sent + delay, next(order), False, packet))
        while travelling and travelling[0][0] <= now:
            due, _, arrived, packet = heapq.heappop(travelling)
            host = packet[DESTINATION] - 1
            if arrived:
                os.write(devices[host], packet)
            elif received := downlinks[host].passes(packet, due):
                heapq.heappush(travelling, (received, next(order), True, packet))
        # Waking for each packet would take a core from the sites.
        time.sleep(0.001)


def _checked(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
