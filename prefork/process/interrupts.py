"""Raising an exception in a thread that did not ask for it."""

import threading


def raise_in(thread: int, kind: type[BaseException]) -> None:
    """Another thread gets it when it next runs Python code."""
    if thread == threading.get_ident():
        raise kind
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))
