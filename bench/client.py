"""An HTTP client that never retries and keeps every outcome, for the questions that wrk cannot answer."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from bench.processes import BenchError
from bench.rounds import percentile
from bench.servers import HOST, Endpoint, Server, request
from bench.visitors import Visitors
from bench.wires import Answer, Http1, Http2, Wire

PATIENCE = 30
_PAUSE_AFTER_FAILURE = 0.01


@dataclass(frozen=True, slots=True)
class Reply:
    began: float
    ended: float
    status: int
    """0 if no whole response came. The body then says why."""
    body: bytes
    retry_after: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 200

    @property
    def pid(self) -> int:
        """The apps that tell who answered end with it."""
        return int(self.body.split()[-1])


class Connection:
    """It connects again for its next request if the last connection has ended. Over HTTP/2 it can be shared."""

    def __init__(self, endpoint: Endpoint, patience: float = PATIENCE) -> None:
        self.endpoint = endpoint
        self.patience = patience
        self.reconnects = -1
        self.last_fault = ""
        """What ended the previous connection."""
        self._wire: Wire | None = None
        self._connecting = asyncio.Lock()

    async def send(self, data: bytes, began: float | None = None) -> Reply:
        began = began or perf_counter()
        try:
            async with asyncio.timeout(self.patience):
                answer = await (await self._open_wire()).ask(data)
        except OSError as error:
            self.close()
            answer = Answer(0, [repr(error).encode()])
        return Reply(began, perf_counter(), answer.status, b"".join(answer.pieces), answer.retry_after)

    async def _open_wire(self) -> Wire:
        async with self._connecting:
            if self._wire is None or self._wire.fault or self._wire.transport.is_closing():
                self.last_fault = self._wire.fault if self._wire else ""
                kind: type[Wire] = Http2 if self.endpoint.http2 else Http1
                _, self._wire = await asyncio.get_running_loop().create_connection(
                    kind, HOST, self.endpoint.port, ssl=self.endpoint.context
                )
                self.reconnects += 1
            return self._wire

    def close(self) -> None:
        if self._wire:
            self._wire.transport.abort()


async def ask_once(endpoint: Endpoint, data: bytes, patience: float = PATIENCE) -> Reply:
    """One request on a connection of its own."""
    with closing(Connection(endpoint, patience)) as connection:
        return await connection.send(data)


@dataclass
class Traffic:
    """Clients at work on one server, and all that they have seen. Over HTTP/2 they share one connection."""

    endpoint: Endpoint
    replies: list[Reply] = field(default_factory=list)
    connections: list[Connection] = field(default_factory=list)
    running: bool = True

    @property
    def reconnects(self) -> int:
        return sum(max(connection.reconnects, 0) for connection in self.connections)

    @property
    def failed(self) -> int:
        return sum(not reply.ok for reply in self.replies)

    def latency(self, percent: float) -> float:
        """In milliseconds, of the requests that succeeded."""
        times = [reply.ended - reply.began for reply in self.replies if reply.ok]
        if not times:
            raise BenchError(f"No request succeeded. The first ended with {self.replies[:1]}.")
        return percentile(times, percent) * 1000

    def closed_loop(self, visitors: Visitors, count: int) -> list[Coroutine[Any, Any, None]]:
        """Clients that each send again as soon as they have an answer."""
        requests = iter(visitors)
        return [self._client(requests, 0, 0) for _ in range(count)]

    def paced(self, visitors: Visitors, count: int, rate: float) -> list[Coroutine[Any, Any, None]]:
        """Clients that share a fixed arrival rate. A late request is timed from when it was due."""
        requests = iter(visitors)
        return [self._client(requests, index / rate, count / rate) for index in range(count)]

    async def _client(self, requests: Iterator[bytes], offset: float, period: float) -> None:
        if not (self.endpoint.http2 and self.connections):
            self.connections.append(Connection(self.endpoint))
        connection, due = self.connections[-1], perf_counter() + offset
        while self.running:
            if (early := due - perf_counter()) > 0:
                await asyncio.sleep(early)
                if not self.running:
                    break
            reply = await connection.send(next(requests), due if period and early <= 0 else None)
            self.replies.append(reply)
            due += period
            if not reply.status:
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)

    @asynccontextmanager
    async def flowing(self, clients: Iterable[Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        """Run the clients for the length of the block, then wait for the requests that are on their way."""
        together = asyncio.gather(*clients)
        try:
            yield
        except BaseException:
            together.cancel()
            await asyncio.gather(together, return_exceptions=True)
            raise
        else:
            self.running = False
            await together
        finally:
            for connection in self.connections:
                connection.close()

    async def until_replaced(self, old: set[int]) -> None:
        """Wait until the `old` workers have fallen silent, and as many new ones have answered."""
        seen: set[int] = set()
        async with asyncio.timeout(PATIENCE):
            while True:
                start = len(self.replies)
                await asyncio.sleep(0.25)
                latest = {reply.pid for reply in self.replies[start:] if reply.ok}
                seen |= latest - old
                if len(seen) >= len(old) and not latest & old:
                    return


async def worker_pids(server: Server) -> set[int]:
    """Ask for /pid, which takes a while to answer, until every worker has."""

    async def ask() -> int:
        if not (reply := await ask_once(server.endpoint, request("/pid"))).ok:
            raise server.fault(f"answer /pid ({reply})")
        return reply.pid

    pids: set[int] = set()
    async with asyncio.timeout(PATIENCE):
        while len(pids) < server.launch.workers:
            pids.update(await asyncio.gather(*(ask() for _ in range(2 * server.launch.workers))))
    return pids


async def order(server: Server, *words: str) -> tuple[int, str]:
    """Run a prefork command against `server`, and return its exit status and output."""
    process = await asyncio.create_subprocess_exec(
        *server.order(*words), stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate()
    return await process.wait(), output.decode()
