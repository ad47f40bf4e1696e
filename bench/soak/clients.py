"""Clients that send uniquely numbered requests, never retry, and check each answer as it comes."""

import asyncio
import itertools
import random
import zlib
from collections.abc import Coroutine
from contextlib import closing
from time import perf_counter
from typing import Any

from bench.client import Connection, Reply
from bench.servers import request
from bench.soak.record import Record

CLIENTS = 32
SERVING_RELEASES = (b"good", b"later")
"""One that fails only in a later worker rightly serves until it is rolled back."""
# The mixes take turns. Workers keep their loans with trivial handlers, and return them with slow ones.
_MIXES: list[dict[str, float]] = [
    {"instant": 1},
    {"instant": 60, "brief": 25, "slow": 1, "await": 2, "large": 1, "stream": 2, "upload": 1, "job": 8},
    {"instant": 200, "slow": 1, "job": 2},
    {"brief": 10, "job": 1},
]
_MIX_SECONDS = 3


class Clients:
    def __init__(self, port: int, record: Record, rate: float, jobs: bool) -> None:
        self.port = port
        self.record = record
        self.rate = rate
        self.jobs = jobs
        self._numbers = itertools.count(1)

    async def run(self, seed: int, meanwhile: Coroutine[Any, Any, None]) -> None:
        """Send requests until `meanwhile` has ended."""
        task = asyncio.create_task(meanwhile)
        await asyncio.gather(
            task, *(self._client(random.Random(f"{seed} {n}"), task) for n in range(CLIENTS))
        )

    async def _client(self, chance: random.Random, task: asyncio.Task[None]) -> None:
        while not task.done():
            with closing(Connection(self.port)) as connection:
                previous = None
                for _ in range(chance.choice((1, 10, 1000))):
                    if task.done():
                        break
                    # Half of the requests follow the last at once, which is when a loan is being settled.
                    if not self.record.rush and chance.random() < 0.5:
                        await asyncio.sleep(2 * chance.expovariate(self.rate / CLIENTS))
                    reconnects = connection.reconnects
                    reply = await self._send(connection, chance)
                    if previous and previous.ok and connection.reconnects > reconnects:
                        self._check_closing(connection.last_fault, previous.began, reply.began)
                    previous = reply

    def _check_closing(self, why: str, since: float, noticed: float) -> None:
        self.record.counts["idle connections closed"] += 1
        if why.startswith("garbled") or not self.record.killed_during(since, noticed):
            self.record.fault(noticed, f"an idle keep-alive connection ended: {why}")

    async def _send(self, connection: Connection, chance: random.Random) -> Reply:
        mix = _MIXES[int((perf_counter() - self.record.began) / _MIX_SECONDS) % len(_MIXES)]
        (kind,), number = chance.choices(list(mix), list(mix.values())), next(self._numbers)
        if kind == "job" and not self.jobs:
            kind = "instant"
        body = chance.randbytes(chance.randrange(400_000 if kind == "upload" else 200))
        reply = await connection.send(request(f"/{kind}/{number}", body=body))
        self.record.counts["requests"] += 1
        if not reply.ok:
            self.record.failed[number] = reply
            return reply
        words = reply.body.split()
        if len(words) != 5 or words[:2] != [b"%d" % number, b"%d" % zlib.crc32(body)]:
            self.record.fault(reply.ended, f"request {number} got another's answer: {reply.body[-100:]!r}")
            return reply
        self.record.answered[number] = reply.pid
        if not words[3].startswith(SERVING_RELEASES):
            self.record.fault(reply.ended, f"request {number} was served by release {words[3].decode()}")
        if kind == "job":
            self.record.jobs[number] = words[2].decode()
        return reply
