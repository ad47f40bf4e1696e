"""Running a coroutine at once, and paying for a task only if it suspends.

Libraries expect `asyncio.current_task()` to be a real task that lasts as long as the request. So a spare one is
always parked, and is made current while a coroutine takes its first step. If the coroutine suspends, that task
carries it on. If it finishes and left no trace on the task, the task stays the spare.
"""

import asyncio
import types
from collections.abc import Coroutine, Generator
from contextvars import Context
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

from prefork.server.context import base_context

_enter_task = asyncio.tasks._enter_task
_leave_task = asyncio.tasks._leave_task
_FINISHED = object()

_Load = tuple[Coroutine[Any, Any, None], Context, Any]  # a coroutine, its context, and what it awaits


class _Carrier:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._load: _Load | None = None
        self._parked: asyncio.Future[None] | None = None
        self._dismissed = False
        self.holders = 0  # references to the task when no request has one; 0 if that must be counted again
        carrying = self._carry()
        carrying.send(None)  # A cancellation before the task's first step must find it inside its `try`.
        # Not `create_task`: the app's task factory may wrap a coroutine, which fails on one that has begun.
        self.task = asyncio.Task(carrying, loop=loop)

    def release(self, load: _Load | None) -> None:
        self._load, self._dismissed = load, True
        if self._parked and not self._parked.done():
            self._parked.set_result(None)

    async def _carry(self) -> None:
        await self._steps()

    @types.coroutine
    def _steps(self) -> Generator[Any, None, None]:
        thrown: BaseException | None = None
        try:
            yield
            if not self._dismissed:
                self._parked, self.holders = self._loop.create_future(), 0
                yield from self._parked
        except asyncio.CancelledError as error:
            thrown, self.holders = error, 0
        if self._load is None:
            return
        coroutine, context, awaited = self._load
        self._load = None
        if asyncio.isfuture(awaited):
            if thrown and awaited.cancel(*thrown.args):
                thrown = None  # The coroutine will hear it from the future.
            awaited._asyncio_future_blocking = True
        try:
            while True:
                if thrown is None:
                    try:
                        yield awaited
                    except BaseException as error:
                        thrown = error
                    else:
                        awaited = context.run(coroutine.send, None)
                        continue
                awaited, thrown = context.run(coroutine.throw, thrown), None
        except StopIteration:
            pass


class EagerRunner:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.tasks: set[asyncio.Task[None]] = set()  # those that carry a coroutine
        self._context = base_context()
        self._spare = _Carrier(loop)

    def run(self, coroutine: Coroutine[Any, Any, None]) -> bool:
        """Run `coroutine`, which must raise nothing, in a context of its own. True if it has suspended."""
        loop, spare = self.loop, self._spare
        task = spare.task
        if not spare.holders:
            if task.cancelling():  # by code that cancels every task
                self._spare = _Carrier(loop)
                return self.run(coroutine)
            spare.holders = getrefcount(task) + getweakrefcount(task)
        context = self._context.copy()
        _enter_task(loop, task)
        try:
            awaited = context.run(next, coroutine.__await__(), _FINISHED)
        finally:
            _leave_task(loop, task)
        if awaited is not _FINISHED:
            if asyncio.isfuture(awaited):
                awaited._asyncio_future_blocking = (
                    False  # as a task would, so that others may await it meanwhile
                )
            self._replace_spare((coroutine, context, awaited))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
            return True
        if spare.holders != getrefcount(task) + getweakrefcount(task) or task._callbacks or task.cancelling():
            self._replace_spare(None)
        return False

    def _replace_spare(self, load: _Load | None) -> None:
        self._spare.release(load)
        self._spare = _Carrier(self.loop)
