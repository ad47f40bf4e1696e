"""Every use of a private API of Python or of a library, each with the reason that no public one will do."""

import atexit
import socket
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any


def join_threads() -> None:
    """Wait for threads as the interpreter does at its end. Joining them by hand would not wake idle executors."""
    threading._shutdown()  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    """What `atexit.register` was given. In public only the interpreter's own end runs these."""
    atexit._run_exitfuncs()


def current_loop() -> Any:
    """This thread's event loop, if it has one that is open. Asking in public would make one."""
    import asyncio

    policy = asyncio.events._event_loop_policy  # type: ignore[attr-defined]
    loop = getattr(getattr(policy, "_local", None), "_loop", None)
    return loop if loop and not loop.is_closed() else None


def renew_loop(loop: Any) -> None:
    """In a forked child, give an event loop that is not running a poller and a wake-up channel of its own.

    Neither asyncio nor uvloop offers that, though libuv does.
    """
    import selectors

    if hasattr(loop, "_selector"):
        shared, loop._selector = loop._selector, selectors.DefaultSelector()
        for key in shared.get_map().values():
            loop._selector.register(key.fileobj, key.events, key.data)
        with suppress(OSError):  # A child does not inherit a kqueue.
            shared.close()
        loop._close_self_pipe()
        loop._make_self_pipe()
    elif (uvloop := sys.modules.get("uvloop")) and isinstance(loop, uvloop.Loop):
        import ctypes

        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(
            uvloop.loop.libuv_get_loop_t_ptr(loop), None
        )
        ctypes.PyDLL(uvloop.loop.__file__).uv_loop_fork(ctypes.c_void_p(pointer))


def frame_of(thread: int) -> FrameType | None:
    """Where another thread is. This and the next are documented, but as for internal use."""
    return sys._current_frames().get(thread)


def exception_of(thread: int) -> BaseException | None:
    """The exception that a thread is handling."""
    handling: Any = sys._current_exceptions().get(thread)
    found: BaseException | None = handling[1] if isinstance(handling, tuple) else handling  # a triple in 3.11
    return found


def accept(listener: socket.socket) -> int:
    """The descriptor of a new connection. `accept` would wrap it, at twice the cost, in an object that is not used."""
    fd: int = listener._accept()[0]  # type: ignore[attr-defined]
    return fd
