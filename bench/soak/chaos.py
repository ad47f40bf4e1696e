"""The things that are done to the server. An operator's orders and a saboteur's blows overlap freely."""

import asyncio
import itertools
import random
import re
import socket
import struct
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter

import psutil

from bench.client import PATIENCE, ask_once, order
from bench.servers import Endpoint, Server, request, stalls
from bench.soak.clients import Clients
from bench.soak.log import Log
from bench.soak.record import Record

BAD_RELEASES = {
    "raises": "raise RuntimeError('bad release')",
    "hangs": "import time; time.sleep(3600)",
    "segfaults": "import ctypes, resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)",
    "later": "import prefork; assert not prefork.current_worker().slot, 'bad release'",
    "lifespan": "",  # the app sees this in the release's name
}
WORKERS, MOST_WORKERS = 2, 4
_STALLS = stalls("/instant/0", "/large/unread")  # request 0 must never reach the app
_RUSH = 0.1
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

Act = Callable[[random.Random], Awaitable[None]]


class Releases:
    """Directories of code, and the symlink `current` that a deploy repoints."""

    def __init__(self, directory: Path) -> None:
        self.current = directory / "current"
        self._serial = itertools.count()
        self.deploy("good")

    def deploy(self, kind: str) -> None:
        release = self.current.with_name(f"{kind}-{next(self._serial)}")
        release.mkdir()
        code = f"{BAD_RELEASES.get(kind, '')}\nfrom bench.soak.app import asgi, queue, wsgi\n"
        (release / "release.py").write_text(code)
        (link := release.with_name("next")).symlink_to(release)
        link.replace(self.current)


class Chaos:
    """The server under test, and the acts that an operator and a saboteur can play on it."""

    def __init__(self, clients: Clients, releases: Releases, log: Log, admin: Endpoint) -> None:
        self.clients = clients
        self.server: Server = clients.server
        self.record: Record = clients.record
        self.releases = releases
        self.directory = releases.current.parent
        self.log = log
        self.admin = admin
        self.ordering = asyncio.Lock()
        """Held during an order, and by an act that needs the pool to keep its size."""
        self._size = WORKERS
        self._last_kill = 0.0

    def orders(self) -> list[tuple[str, Act]]:
        good = ("good-reload", self._good_reload)
        return [good, good, ("bad-reload", self._bad_reload), ("scale", self._scale)]

    def blows(self) -> list[tuple[str, Act]]:
        kill = ("kill-worker", self._kill_worker)
        return [
            *(kill, kill, ("kill-template", self._kill_template)),
            *(("suspend", self._suspend), ("stalled-clients", self._stall)),
        ]

    async def deal(self, acts: Sequence[tuple[str, Act]], seed: str, until: float, pause: float) -> None:
        """Shuffled like a deck. The first is dealt to its end, so that the shortest run has some of each."""
        chance = random.Random(seed)
        for deck in itertools.count() if acts else ():
            for name, act in chance.sample(acts, len(acts)):
                await asyncio.sleep(chance.uniform(0, 2 * pause))
                if deck and perf_counter() >= until:
                    return
                self.record.note(name, perf_counter())
                await act(random.Random(chance.random()))

    async def metric(self, name: str, label: str, having: str) -> Counter[str]:
        """The samples of a metric whose labels include `having`, by the value of `label`."""
        reply = await ask_once(self.admin, request("/metrics"))
        samples: Counter[str] = Counter()
        for labels, value in re.findall(rf"prefork_{name}{{(.*)}} (\d+)", reply.body.decode()):
            if having in labels:
                samples[dict(re.findall(r'(\w+)="(.*?)"', labels))[label]] += int(value)
        return +samples

    async def http_workers(self) -> Counter[str]:
        return await self.metric("workers", "state", 'pool="http"')

    async def until_pool_is_whole(self) -> None:
        """Wait for a moment with every worker ready, and none coming or going."""
        deadline = perf_counter() + PATIENCE
        while (workers := await self.http_workers()) != Counter(ready=self._size):
            if perf_counter() > deadline:
                return self.record.fault(deadline, f"a pool of {self._size} was still {dict(workers)}")
            await asyncio.sleep(0.02)

    async def command(self, *words: str, expect: int = 0) -> None:
        began = perf_counter()
        status, output = await order(self.server, *words)
        # A kill may hit a worker that is starting, and a reload is then rightly called off.
        if status != expect and not (status == 1 and self._last_kill > began - 1):
            self.record.fault(perf_counter(), f"`{' '.join(words)}` exited with {status}: {output[-500:]}")

    async def scale(self, size: int) -> None:
        self._size = size
        await self.command("scale", str(size))

    async def _good_reload(self, chance: random.Random) -> None:
        async with self.ordering:
            self.releases.deploy("good")
            await self.command("reload")

    async def _bad_reload(self, chance: random.Random) -> None:
        kind = chance.choice([*BAD_RELEASES][: None if self.server.launch.interface == "asgi" else -1])
        async with self.ordering:
            # The link is left on the bad code: a respawn must stay on the running release.
            self.releases.deploy(kind)
            self.record.events.append((perf_counter(), f"a release of the kind {kind}"))
            await self.command("reload", expect=1)

    async def _scale(self, chance: random.Random) -> None:
        async with self.ordering:
            await self.scale(chance.randint(WORKERS, MOST_WORKERS))

    async def _pick(self, chance: random.Random, templates: bool) -> psutil.Process | None:
        """A template, or else a worker of any kind with the clients at full speed."""
        master = self.server.process.pid
        family = self.server.each(lambda member: (member, member.ppid()))
        fitting = [
            member for member, parent in family if member.pid != master and (parent == master) == templates
        ]
        self.record.rush = not templates
        await asyncio.sleep(_RUSH)
        self.record.rush = False
        return chance.choice(fitting) if fitting else None

    async def _kill_worker(self, chance: random.Random) -> None:
        if victim := await self._pick(chance, templates=False):
            with suppress(psutil.NoSuchProcess):
                # psutil before 6 has only the shorter name.
                connections = getattr(victim, "net_connections", None) or victim.connections
                on_port = any(each.laddr.port == self.server.port for each in connections("tcp"))
                self._last_kill = perf_counter()
                self.record.kills[self._last_kill] = victim.pid
                self.record.events.append((self._last_kill, f"kill -9 {victim.pid}"))
                if self.record.behind_front and on_port:
                    self.record.front_kills.append(self._last_kill)
                victim.kill()

    async def _kill_template(self, chance: random.Random) -> None:
        if victim := await self._pick(chance, templates=True):
            with suppress(psutil.NoSuchProcess):
                self._last_kill = perf_counter()
                victim.kill()

    async def _suspend(self, chance: random.Random) -> None:
        if victim := await self._pick(chance, templates=False):
            with suppress(psutil.NoSuchProcess):
                victim.suspend()
                await asyncio.sleep(chance.uniform(0.02, 2))
                victim.resume()

    async def _stall(self, chance: random.Random) -> None:
        with ExitStack() as crowd:
            for data in chance.choices(_STALLS, k=40):
                sock = crowd.enter_context(self.server.connect())
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                if chance.random() < 0.5:
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                sock.sendall(data)
            await asyncio.sleep(chance.uniform(0.1, 3))
