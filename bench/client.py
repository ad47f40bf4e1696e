"""An HTTP client that never retries and keeps every outcome, for the questions that wrk cannot answer."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import httptools

from bench.processes import BenchError
from bench.rounds import percentile
from bench.servers import HOST, Server, request

PATIENCE = 30
_PAUSE_AFTER_FAILURE = 0.01


@dataclass(frozen=True, slots=True)
class Reply:
    began: float
    ended: float
    status: int
    """0 if no whole response came. The body then says why."""
    body: bytes

    @property
    def ok(self) -> bool:
        return self.status == 200

    @property
    def pid(self) -> int:
        """The apps that tell who answered end with it."""
        return int(self.body.split()[-1])


class _Wire(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.parser = httptools.HttpResponseParser(self)
        self.answer: asyncio.Future[tuple[int, bytes]] | None = None
        self.fault = ""

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            self.fail(f"garbled: {error}")

    def on_message_complete(self) -> None:
        if self.answer is None or self.answer.done():
            return self.fail("garbled: a response that nothing asked for")
        self.answer.set_result((self.parser.get_status_code(), b"".join(self.pieces)))
        self.pieces.clear()
        if not self.parser.should_keep_alive():
            self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(repr(error) if error else "closed")

    def fail(self, why: str) -> None:
        self.fault = self.fault or why
        self.transport.abort()
        if self.answer and not self.answer.done():
            self.answer.set_result((0, self.fault.encode()))


class Connection:
    """One client. It connects again for its next request if the server has closed the last connection."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.reconnects = -1
        self.last_fault = ""
        """What ended the previous connection."""
        self._wire: _Wire | None = None

    async def send(self, data: bytes, began: float | None = None) -> Reply:
        began = began or perf_counter()
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(PATIENCE):
                if (wire := self._wire) is None or wire.transport.is_closing():
                    self.last_fault = wire.fault if wire else ""
                    transport, wire = await loop.create_connection(_Wire, HOST, self.port)
                    wire.transport, self._wire = transport, wire
                    self.reconnects += 1
                wire.answer = loop.create_future()
                wire.transport.write(data)
                status, body = await wire.answer
        except OSError as error:
            self.close()
            status, body = 0, repr(error).encode()
        return Reply(began, perf_counter(), status, body)

    def close(self) -> None:
        if self._wire:
            self._wire.transport.abort()


@dataclass
class Traffic:
    """Clients at work on one server, and all that they have seen."""

    port: int
    replies: list[Reply] = field(default_factory=list)
    reconnects: int = 0
    running: bool = True

    @property
    def failed(self) -> int:
        return sum(not reply.ok for reply in self.replies)

    def latency(self, percent: float) -> float:
        """In milliseconds, of the requests that succeeded."""
        times = [reply.ended - reply.began for reply in self.replies if reply.ok]
        if not times:
            raise BenchError(f"No request succeeded. The first ended with {self.replies[:1]}.")
        return percentile(times, percent) * 1000

    def closed_loop(self, data: bytes, connections: int) -> list[Coroutine[Any, Any, None]]:
        """Clients that each send again as soon as they have an answer."""
        return [self._client(data, 0, 0) for _ in range(connections)]

    def paced(self, data: bytes, connections: int, rate: float) -> list[Coroutine[Any, Any, None]]:
        """Clients that share a fixed arrival rate. A late request is timed from when it was due."""
        return [self._client(data, index / rate, connections / rate) for index in range(connections)]

    async def _client(self, data: bytes, offset: float, period: float) -> None:
        due = perf_counter() + offset
        with closing(Connection(self.port)) as connection:
            while self.running:
                if (early := due - perf_counter()) > 0:
                    await asyncio.sleep(early)
                    if not self.running:
                        break
                reply = await connection.send(data, due if period and early <= 0 else None)
                self.replies.append(reply)
                due += period
                if not reply.status:
                    await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        self.reconnects += max(connection.reconnects, 0)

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
        self.running = False
        await together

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
        with closing(Connection(server.port)) as connection:
            if not (reply := await connection.send(request("/pid"))).ok:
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
