"""Clients that send uniquely numbered requests, never retry, and check each answer as it comes."""

import asyncio
import itertools
import random
import zlib
from collections.abc import Coroutine
from contextlib import ExitStack, closing
from time import perf_counter
from typing import Any

from bench.client import PATIENCE, Connection, Reply
from bench.servers import Server, request
from bench.soak.record import Record
from bench.visitors import Visitors
from bench.wires import as_fields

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
_SHARED_CONNECTIONS = 2


class Clients:
    def __init__(self, server: Server, record: Record, rate: float, jobs: bool) -> None:
        self.server = server
        self.record = record
        self.rate = rate
        self.jobs = jobs
        self.awake = asyncio.Event()
        """While this is clear, the regular clients send nothing."""
        self.awake.set()
        self._numbers = itertools.count(1)
        self._heads = iter(Visitors(body=b""))

    async def run(self, seed: int, meanwhile: Coroutine[Any, Any, None]) -> None:
        """Send requests until `meanwhile` has ended. Where there is HTTP/2, half of the clients use it."""
        task = asyncio.create_task(meanwhile)
        with ExitStack() as stack:
            shared = [
                stack.enter_context(closing(Connection(self.server.endpoint)))
                for _ in range(_SHARED_CONNECTIONS)
            ]
            clients = []
            for index in range(CLIENTS):
                chance = random.Random(f"{seed} {index}")
                if self.server.endpoint.http2 and index % 2:
                    clients.append(self._visit(chance.choice(shared), chance, task, 10**9))
                else:
                    clients.append(self._come_and_go(chance, task))
            await asyncio.gather(task, *clients)

    async def _come_and_go(self, chance: random.Random, task: asyncio.Task[None]) -> None:
        while not task.done():
            with closing(Connection(self.server.http1)) as connection:
                await self._visit(connection, chance, task, chance.choice((1, 10, 1000)))

    async def _visit(
        self, connection: Connection, chance: random.Random, task: asyncio.Task[None], requests: int
    ) -> None:
        previous, reconnects = None, 0
        for _ in range(requests):
            if task.done():
                break
            # Half of the requests follow the last at once, which is when a loan is being settled.
            if not self.record.rush and chance.random() < 0.5:
                await asyncio.sleep(2 * chance.expovariate(self.rate / CLIENTS))
            await self.awake.wait()
            kind = self._kind(chance)
            body = chance.randbytes(chance.randrange(400_000 if kind == "upload" else 200))
            reply = await self.send(
                connection, kind, body if kind == "job" or chance.random() < 0.8 else None
            )
            if previous and connection.reconnects > reconnects:
                self.record.check_closing(connection.last_fault, previous, reply.ended)
            previous, reconnects = reply, connection.reconnects

    def _kind(self, chance: random.Random) -> str:
        mix = _MIXES[int((perf_counter() - self.record.began) / _MIX_SECONDS) % len(_MIXES)]
        [kind] = chance.choices(list(mix), list(mix.values()))
        return "instant" if kind == "job" and not self.jobs else kind

    async def once(self, kind: str, body: bytes | None = b"", patience: float = PATIENCE) -> Reply:
        """One request on a connection of its own."""
        with closing(Connection(self.server.http1, patience)) as connection:
            return await self.send(connection, kind, body)

    async def send(self, connection: Connection, kind: str, body: bytes | None = b"") -> Reply:
        """A POST, or with no body a GET, under a new visitor's headers. The outcome goes on the record."""
        number, (fields, _) = next(self._numbers), as_fields(next(self._heads))
        headers = {name.decode(): value.decode() for name, value in fields if not name.startswith(b":")}
        reply = await connection.send(request(f"/{kind}/{number}", headers, body))
        self.record.counts["requests"] += 1
        if reply.ok:
            checksum = zlib.crc32(headers["x-request-id"].encode() + (body or b""))
            self._check_answer(number, checksum, reply)
        elif connection.patience < PATIENCE and reply.body == repr(TimeoutError()).encode():
            self.record.abandoned.add(number)
        else:
            self.record.failed[number] = reply
        return reply

    def _check_answer(self, number: int, checksum: int, reply: Reply) -> None:
        words = reply.body.split()
        if len(words) != 5 or words[:2] != [b"%d" % number, b"%d" % checksum]:
            return self.record.fault(
                reply.ended, f"request {number} got another's answer: {reply.body[-100:]!r}"
            )
        _, _, job, release, pid = words
        self.record.answered[number] = int(pid)
        if not release.startswith(SERVING_RELEASES):
            self.record.fault(reply.ended, f"request {number} was served by release {release.decode()}")
        if job != b"-":
            self.record.jobs[number] = job.decode()
