"""--preload's check that importing the app left nothing behind that forked workers would lack, or share by mistake.

It judges by rehearsal. A child is forked, the at-fork hooks run in it, and it says which threads and descriptors it
then has. A thread that it lacks is a hazard, and so is a connection that it still shares.
"""

import gc
import inspect
import json
import os
import re
import socket
import stat
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from functools import wraps
from time import monotonic
from types import ModuleType
from typing import Any, NamedTuple

from prefork import private
from prefork.errors import PreforkError
from prefork.process import exits, system
from prefork.worker import pinning

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_TIME_TO_FINISH = 1.0  # for threads that do one short errand
_LONGEST_GAP = 64  # between open descriptors; the kernel always gives out the lowest number
# These libraries start their threads again on first use in a new process, which a rehearsal cannot show.
_RESTART_ON_USE = ("sentry", "tqdm")


class _Descriptor(NamedTuple):
    fd: int
    inode: int


class _Origin(NamedTuple):
    """Where something was made."""

    place: str = ""  # in the app's own code
    package: str = ""  # the installed one that the app called

    def __str__(self) -> str:
        return " ".join(filter(None, (self.package and f"by {self.package}", self.place)))


class _Hazard(NamedTuple):
    description: str
    name: str  # for --preload-allow


class Inspection:
    """Make it before the import. Until `conclude`, it notes where each thread is started and each socket opened."""

    def __init__(self) -> None:
        self._descriptors_before = _open_descriptors()
        self._threads_before = set(threading.enumerate())  # Workers would lack these without --preload too.
        self._origins: dict[object, _Origin] = {}  # by thread or descriptor
        self._importing: list[str] = []
        self._spies = ExitStack()
        self._spy(threading.Thread, "start", self._note_thread)
        self._spy(socket.socket, "__init__", self._note_socket)
        self._spy(pinning.Loader, "exec_module", self._note_module)

    def conclude(self, allowed: Collection[str]) -> None:
        """Raises PreforkError, naming each hazard that is not `allowed`."""
        self._spies.close()
        exits.flush_streams()  # The log has a thread while it has a backlog.
        gc.collect()  # A connection that is only garbage closes now.
        _renew_loops_in_children()
        threads_after, descriptors_after = _rehearse_fork()
        shared = (_open_descriptors() & descriptors_after) - self._descriptors_before
        hazards = [*self._lost_threads(threads_after, allowed)]
        hazards += filter(None, map(self._hazard_of, sorted(shared)))
        if refused := [each for each in hazards if each.name not in allowed]:
            lines = "".join(f"\n  {each.description}: --preload-allow '{each.name}'" for each in refused)
            raise PreforkError(
                "--preload is not safe. A thread does not survive a fork, and workers would share each connection. "
                "Create these on first use or in on_worker_start (--hooks), drop --preload, or accept each as shown. "
                f"Importing the app left:{lines}"
            )

    # Watching the import

    def _spy(self, owner: type, name: str, around: Callable[..., None]) -> None:
        original, watching = getattr(owner, name), True

        @wraps(original)
        def spy(subject: object, *arguments: Any, **keywords: Any) -> None:
            if watching:
                around(lambda: original(subject, *arguments, **keywords), subject, *arguments)
            else:
                original(subject, *arguments, **keywords)

        def stop() -> None:
            nonlocal watching
            watching = False
            if getattr(owner, name) is spy:  # Otherwise a library has wrapped it in turn.
                setattr(owner, name, original)

        setattr(owner, name, spy)
        self._spies.callback(stop)

    def _note_thread(self, start: Callable[[], None], thread: threading.Thread) -> None:
        self._origins[thread] = _origin_of_call()
        start()

    def _note_socket(self, create: Callable[[], None], sock: socket.socket, *_: object) -> None:
        create()
        self._origins.setdefault(
            _Descriptor(sock.fileno(), os.fstat(sock.fileno()).st_ino), _origin_of_call()
        )

    def _note_module(self, execute: Callable[[], None], loader: pinning.Loader, _module: ModuleType) -> None:
        """C libraries open descriptors unseen, so for those the module must do in place of the line."""
        self._blame_current_module()
        self._importing.append(_short(loader.path))
        try:
            execute()
        finally:
            self._blame_current_module()
            self._importing.pop()

    def _blame_current_module(self) -> None:
        origin = _Origin(f"in {self._importing[-1]}" if self._importing else "")
        for each in _open_descriptors():
            self._origins.setdefault(each, origin)

    # Judging

    def _lost_threads(self, restarted: Counter[str], allowed: Collection[str]) -> Iterator[_Hazard]:
        restarted = restarted - Counter(_kind_of(each) for each in self._threads_before)
        deadline = monotonic() + _TIME_TO_FINISH
        for thread in threading.enumerate():
            origin = self._origins.get(thread, _Origin())
            if thread in self._threads_before or _restarts_on_use(thread) or thread.name in allowed:
                continue
            if restarted[_kind_of(thread)]:
                restarted[_kind_of(thread)] -= 1
                continue
            with suppress(RuntimeError, AssertionError):  # One that C code started cannot be joined.
                thread.join(max(deadline - monotonic(), 0))
            if thread in threading.enumerate():
                started = f", started {origin}" if any(origin) else ""
                yield _Hazard(f"the thread '{thread.name}'{started}", thread.name)

    def _hazard_of(self, descriptor: _Descriptor) -> _Hazard | None:
        origin = self._origins.get(descriptor, _Origin())
        opened = f", opened {origin}" if any(origin) else ""
        try:
            mode = os.fstat(descriptor.fd).st_mode
        except OSError:
            return None  # A thread has closed it on its way out.
        if stat.S_ISREG(mode):
            path = system.path_of(descriptor.fd)
            if path.endswith(_SQLITE_SUFFIXES) or _begins_like_sqlite(descriptor.fd):
                return _Hazard(f"the SQLite file {path} open{opened}", _short(path))
        elif stat.S_ISSOCK(mode):
            with socket.socket(fileno=os.dup(descriptor.fd)) as sock:
                if sock.type == socket.SOCK_DGRAM:
                    return None  # Syslog and statsd send whole datagrams, and expect no answer.
                if peer := _address(sock.getpeername):
                    return _Hazard(f"a socket connected to {peer}{opened}", peer)
                if own := _address(sock.getsockname):
                    return _Hazard(f"a socket bound to {own}{opened}", own)
            name = origin.place.partition(" ")[2] or origin.package or "socket"
            return _Hazard(f"a socket with no address{opened}", name)
        return None


def _origin_of_call() -> _Origin:
    frame, package = inspect.currentframe(), ""
    while frame:
        top, file = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_filename
        if top != "prefork" and top not in sys.stdlib_module_names and not file.startswith("<"):
            if pinning.is_the_apps(file):
                return _Origin(f"at {_short(file)}:{frame.f_lineno}", package)
            package = top
        frame = frame.f_back
    return _Origin("", package)


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def _kind_of(thread: threading.Thread) -> str:
    """Its name, less the numbers that tell a thread from the one that it replaces."""
    return re.sub(r"\d+", "", thread.name)


def _restarts_on_use(thread: threading.Thread) -> bool:
    return any(each.startswith(_RESTART_ON_USE) for each in (thread.name, type(thread).__module__))


def _address(ask: Callable[[], Any]) -> str:
    try:
        address = ask()
    except OSError:
        return ""
    if not isinstance(address, tuple):
        return os.fsdecode(address or "").replace("\0", "@")
    host, port = address[:2]
    return "" if not port else f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def _begins_like_sqlite(fd: int) -> bool:
    try:
        return os.pread(fd, 15, 0) == b"SQLite format 3"  # Opening it anew would drop the process's locks.
    except OSError:
        return False


def _open_descriptors() -> set[_Descriptor]:
    found: set[_Descriptor] = set()
    fd = last = 0
    while fd <= last + _LONGEST_GAP:
        try:
            found.add(_Descriptor(fd, os.fstat(fd).st_ino))
            last = fd
        except OSError:
            pass
        fd += 1
    return found


def _renew_loops_in_children() -> None:
    """Workers that shared an event loop's poller would take each other's events, so each gets its own."""
    if not (asyncio := sys.modules.get("asyncio")):
        return
    template = os.getpid()
    every = (each for each in gc.get_objects() if issubclass(type(each), asyncio.AbstractEventLoop))
    loops = [each for each in every if not (each.is_closed() or each.is_running())]
    current = private.current_loop()

    def renew() -> None:
        if os.getppid() == template:
            for loop in loops:
                private.renew_loop(loop)
            if current:
                asyncio.set_event_loop(current)  # From Python 3.12 on, a child forgets it.

    os.register_at_fork(after_in_child=renew)


def _rehearse_fork() -> tuple[Counter[str], set[_Descriptor]]:
    """The kinds of thread, and the descriptors, that a child has."""
    with open(system.anonymous_file("rehearsal"), "w+") as report:
        with warnings.catch_warnings(action="ignore"):  # If threads are running, we say so more precisely.
            pid = os.fork()
        if not pid:
            try:
                json.dump(
                    [[_kind_of(each) for each in threading.enumerate()], [*_open_descriptors()]], report
                )
                report.flush()
            finally:
                os._exit(0)
        with suppress(ChildProcessError):  # The app may reap children itself.
            os.waitpid(pid, 0)
        report.seek(0)
        if not (text := report.read()):
            raise PreforkError("--preload is not safe: once the app is imported, a forked process crashes.")
    threads, descriptors = json.loads(text)
    return Counter(threads), {_Descriptor(*each) for each in descriptors}
