"""A TCP relay on loopback that delays, slows, or silently holds up, all that passes through it."""

import asyncio
import math
import threading
import time
from contextlib import suppress

from gtpd.addresses import split_address


class Relay:
    def __init__(self, delay=0.0, bytes_per_second=math.inf):
        self.bytes_per_second = bytes_per_second
        self.delay, self.cut, self.bytes_relayed = delay, False, 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        self._servers = []
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        for server in self._servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def to(self, address):
        """An address that leads to `address` through the relay."""

        async def serve(reader, writer):
            with suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection(*split_address(address))
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
            writer.close()

        server = asyncio.run_coroutine_threadsafe(
            asyncio.start_server(serve, "127.0.0.1"), self._loop
        ).result()
        self._servers.append(server)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def between(self, bed, side):
        """Each agent's `peers`, so that every edge out of `side` passes through the relay."""
        relayed = {agent: self.to(address) for agent, address in bed.addresses.items()}
        graph = bed.store.federation.graph
        return {a: {n: relayed[n] for n in graph[a] if (a in side) != (n in side)} for a in bed.agents}

    async def _pump(self, reader, writer):
        queue = asyncio.Queue()

        async def take():
            sent_at = 0.0
            with suppress(OSError):
                while data := await reader.read(1 << 16):
                    piece = int(min(len(data), self.bytes_per_second / 20))
                    for part in (data[at : at + piece] for at in range(0, len(data), piece)):
                        sent_at = max(sent_at, time.monotonic()) + len(part) / self.bytes_per_second
                        queue.put_nowait((sent_at + self.delay, part))
            queue.put_nowait((time.monotonic() + self.delay, b""))

        taking = asyncio.create_task(take())
        try:
            while True:
                due, data = await queue.get()
                while self.cut or time.monotonic() < due:  # noqa: ASYNC110  (`cut` is set by another thread)
                    await asyncio.sleep(max(0.002, due - time.monotonic()))
                if not data:
                    break
                writer.write(data)
                self.bytes_relayed += len(data)
        finally:
            taking.cancel()
            writer.close()
