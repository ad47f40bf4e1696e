"""Overload and shortage, dealt among the blows. Each docstring is the rule, beyond those that always hold."""

import asyncio
import random
from contextlib import closing, suppress
from time import perf_counter

from bench.client import Connection, ask_once
from bench.servers import HOST, request
from bench.soak.chaos import MOST_WORKERS, Act, Chaos
from bench.soak.log import RAISED

MB = 2**20
DESCRIPTORS, SPILL, SURGE, TIMEOUT = 1024, 32 * MB, 2, 5
"""The server's limits, which are low enough to reach."""

_FLOOD_RATE, _FLOOD_SECONDS, _RECOVERY = 400, 3, 2
_BURST = 300  # of 40 ms each, which is more than TIMEOUT for two workers
_HOGS = 4


class Shortages:
    def __init__(self, chaos: Chaos) -> None:
        self.chaos = chaos
        self.clients = chaos.clients
        self.record = chaos.record

    def acts(self) -> list[tuple[str, Act]]:
        return [
            ("flood", self._flood),
            ("burst", self._burst),
            ("held-gil", self._hold_gil),
            ("stalled-log", self._stall_log),
            ("spill-hogs", self._hog_spill),
            ("few-descriptors", self._exhaust_descriptors),
            ("busy-reload", self._reload_busy_workers),
        ]

    async def _flood(self, chance: random.Random) -> None:
        """Three to six times capacity, from clients that leave after 1 s.

        Until 2 s after it, a request may get 503 with Retry-After, if it was never begun. Then one is answered
        within 1 s.
        """
        with self.record.during(self.record.overloads), self.record.during(self.record.crowds):
            began, visits = perf_counter(), []
            for index in range(_FLOOD_RATE * _FLOOD_SECONDS):
                await asyncio.sleep(began + index / _FLOOD_RATE - perf_counter())
                visits.append(asyncio.create_task(self.clients.once("slow", chance.choice((b"", None)), 1)))
            await asyncio.gather(asyncio.sleep(_RECOVERY), *visits)
        probe = await self.clients.once("instant")
        if (wait := probe.ended - probe.began) > 1:
            self.record.fault(
                probe.ended, f"{_RECOVERY} s after a flood, a request still waited {wait:.1f} s"
            )

    async def _burst(self, chance: random.Random) -> None:
        """Patient clients come all at once, for work that awaits and then blocks. Every one is answered."""
        await asyncio.gather(*(self.clients.once("burst") for _ in range(_BURST)))

    async def _hold_gil(self, chance: random.Random) -> None:
        """One call keeps the GIL for 2 s. Requests that come meanwhile are answered before it."""
        async with self.chaos.ordering:
            self.clients.awake.clear()  # or one of them, and not a probe, would be the one that is stranded
            await asyncio.sleep(0.3)
            await self.chaos.until_pool_is_whole()
            with closing(Connection(self.chaos.server.http1)) as kept:
                await self.clients.send(kept, "instant")
                (gripped := self.chaos.directory / "gripped").unlink(missing_ok=True)
                grip = asyncio.create_task(self.clients.once("grip"))
                while not (gripped.exists() or grip.done()):
                    await asyncio.sleep(0.01)
                await asyncio.sleep(0.05)
                probes = [await self.clients.send(kept, "instant")]
                probes += [await self.clients.once("instant") for _ in range(6)]
            self.clients.awake.set()
            if (await grip).ended < probes[-1].ended:
                wait = max(probe.ended - probe.began for probe in probes)
                self.record.fault(perf_counter(), f"a request waited {wait:.1f} s for a GIL that was held")

    async def _stall_log(self, chance: random.Random) -> None:
        """Megabytes of tracebacks go unread. Those requests get 500, and /healthz answers within 2 s."""
        with self.chaos.log.stalled():
            for _ in range(400):
                reply = await ask_once(self.chaos.server.http1, request("/raise/"))
                if reply.status != 500:
                    return self.record.fault(reply.ended, f"with the log stalled, an error gave {reply}")
                self.record.counts[RAISED] += 1
            await asyncio.sleep(chance.uniform(0, 2))
            if not (reply := await ask_once(self.chaos.admin, request("/healthz"), 2)).ok:
                self.record.fault(reply.ended, f"with the log stalled, /healthz gave {reply}")
        await asyncio.sleep(0.5)  # so that no kill takes a backlog with it

    async def _hog_spill(self, chance: random.Random) -> None:
        """Uploads fill the spill space and then trickle. A large upload and a larger stream still go through."""
        hogs = [asyncio.create_task(self._hog()) for _ in range(_HOGS)]
        await asyncio.sleep(2)
        await self.clients.once("instant", chance.randbytes(6 * MB))
        await self.clients.once("export")
        for hog in hogs:
            hog.cancel()
        await asyncio.wait(hogs)

    async def _hog(self) -> None:
        share, endpoint = SPILL // _HOGS, self.chaos.server.http1
        _, writer = await asyncio.open_connection(HOST, endpoint.port, ssl=endpoint.context)
        try:
            with suppress(OSError):  # it is meant to be dropped
                writer.write(request("/instant/0", body=bytes(share))[: -share // 64])
                while not writer.is_closing():
                    writer.write(bytes(150))
                    await writer.drain()
                    await asyncio.sleep(0.25)
        finally:
            writer.transport.abort()

    async def _exhaust_descriptors(self, chance: random.Random) -> None:
        """More active clients than descriptors. A connection may be closed between requests, but none fails."""

        async def visit(pause: float) -> None:
            with closing(Connection(self.chaos.server.http1)) as connection:
                for _ in range(3):
                    await self.clients.send(connection, "brief")
                    await asyncio.sleep(pause)

        with self.record.during(self.record.crowds):
            await asyncio.gather(*(visit(chance.uniform(0, 0.5)) for _ in range(DESCRIPTORS + 200)))

    async def _reload_busy_workers(self, chance: random.Random) -> None:
        """A reload while each worker has a 3 s request never has more workers than --max-surge allows."""
        async with self.chaos.ordering:
            await self.chaos.scale(MOST_WORKERS)
            await self.chaos.until_pool_is_whole()
            requests = asyncio.gather(*(self.clients.once("long") for _ in range(MOST_WORKERS)))
            self.chaos.releases.deploy("good")
            reload, most = asyncio.create_task(self.chaos.command("reload")), 0
            while not reload.done():
                most = max(most, sum((await self.chaos.http_workers()).values()))
                await asyncio.sleep(0.05)
            await asyncio.gather(requests, reload)
        if most > MOST_WORKERS + SURGE:
            self.record.fault(perf_counter(), f"a reload of {MOST_WORKERS} workers had {most} at once")
