"""The things that are done to the server. An operator's orders and a saboteur's blows overlap freely."""

import asyncio
import itertools
import random
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter

import psutil

from bench.client import order
from bench.servers import Server, request
from bench.soak.record import Record

BAD_RELEASES = {
    "raises": "raise RuntimeError('bad release')",
    "hangs": "import time; time.sleep(3600)",
    "segfaults": "import ctypes, resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)",
    "later": "import prefork; assert not prefork.current_worker().slot, 'bad release'",
    "lifespan": "",  # the app sees this in the release's name
}
# Silent; half a head; half a body, which must never reach the app; and a response that is never read.
_STALLS = [b"", request()[:20], request("/instant/0", body=bytes(2000))[:-1000], request("/large/unread")]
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
    def __init__(self, server: Server, releases: Releases, record: Record) -> None:
        self.server = server
        self.releases = releases
        self.record = record
        self._last_kill = 0.0

    async def run(self, seed: int, until: float, pause: float) -> None:
        orders: list[Act] = [self._good_reload, self._good_reload, self._bad_reload, self._scale]
        blows: list[Act] = [
            self._kill_worker,
            self._kill_worker,
            self._suspend,
            self._kill_template,
            self._stall,
        ]
        await asyncio.gather(
            self._deal(orders, random.Random(f"{seed} orders"), until, pause),
            self._deal(blows, random.Random(f"{seed} blows"), until, pause),
        )

    async def _deal(self, acts: list[Act], chance: random.Random, until: float, pause: float) -> None:
        """Shuffled like a deck. The first is dealt to its end, so that the shortest run has some of each."""
        for deck in itertools.count():
            for act in chance.sample(acts, len(acts)):
                await asyncio.sleep(chance.uniform(0, 2 * pause))
                if deck and perf_counter() >= until:
                    return
                await act(random.Random(chance.random()))

    def _note(self, what: str, detail: object = "") -> float:
        self.record.counts[what] += 1
        self.record.events.append((now := perf_counter(), f"{what} {detail}".strip()))
        return now

    async def command(self, *words: str, expect: int = 0) -> None:
        began = perf_counter()
        status, output = await order(self.server, *words)
        # A kill may hit a worker that is starting, and a reload is then rightly called off.
        if status != expect and not (status == 1 and self._last_kill > began - 1):
            self.record.fault(perf_counter(), f"`{' '.join(words)}` exited with {status}: {output[-500:]}")

    async def _good_reload(self, chance: random.Random) -> None:
        self.releases.deploy("good")
        self._note("good reloads")
        await self.command("reload")

    async def _bad_reload(self, chance: random.Random) -> None:
        kind = chance.choice([*BAD_RELEASES][: None if self.server.launch.interface == "asgi" else -1])
        # The link is left on the bad code: a respawn must stay on the running release.
        self.releases.deploy(kind)
        self._note("bad reloads", kind)
        await self.command("reload", expect=1)

    async def _scale(self, chance: random.Random) -> None:
        self._note("scalings", count := chance.randint(2, 4))
        await self.command("scale", str(count))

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
                self._last_kill = self._note("workers killed", victim.pid)
                self.record.kills[self._last_kill] = victim.pid
                victim.kill()

    async def _kill_template(self, chance: random.Random) -> None:
        if victim := await self._pick(chance, templates=True):
            with suppress(psutil.NoSuchProcess):
                self._last_kill = self._note("templates killed", victim.pid)
                victim.kill()

    async def _suspend(self, chance: random.Random) -> None:
        if victim := await self._pick(chance, templates=False):
            with suppress(psutil.NoSuchProcess):
                self._note("workers suspended", victim.pid)
                victim.suspend()
                await asyncio.sleep(chance.uniform(0.02, 2))
                victim.resume()

    async def _stall(self, chance: random.Random) -> None:
        self._note("crowds of stalled clients")
        with ExitStack() as crowd:
            for data in chance.choices(_STALLS, k=40):
                sock = crowd.enter_context(self.server.connect())
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                if chance.random() < 0.5:
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                sock.sendall(data)
            await asyncio.sleep(chance.uniform(0.1, 3))
