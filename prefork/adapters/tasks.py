"""A task of its own for each request, begun at once.

A task that waited for its turn would break two promises: the lane would go on to read other requests, and they
would all wait behind the first one that blocked, or be lost if it crashed.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any

Work = Coroutine[Any, Any, None]


class Tasks:
    """Each starts from the context in which this was made, so none sees a variable that another has set."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.running: set[asyncio.Task[None]] = set()  # The loop itself refers to a task only weakly.
        self._loop = loop
        self._context = copy_context()
        self._first_step: Callable[[], object] | None = None
        self._its_context = self._context

    def start(self, work: Work) -> bool:
        """Run `work` until it ends or first suspends. True if it has suspended. Call this from no task."""
        loop = self._loop
        if loop.get_task_factory() is not None:
            task = self._start_by_hand(work, by_factory=True)
        elif sys.version_info >= (3, 12):
            task = asyncio.Task(work, loop=loop, context=self._context.copy(), eager_start=True)
        else:
            task = self._start_by_hand(work)
        if task.done():
            return False
        self.running.add(task)
        task.add_done_callback(self.running.discard)
        return True

    def _start_by_hand(self, work: Work, by_factory: bool = False) -> asyncio.Task[None]:
        """A new task asks its loop to call its first step soon. This takes that call, and makes it now."""
        loop = self._loop
        attributes = loop.__dict__
        attributes["call_soon"] = self._take_first_step
        try:
            if by_factory:
                task = self._context.copy().run(loop.create_task, work)
            else:
                task = asyncio.Task(work, loop=loop, context=self._context.copy())
        finally:
            attributes.pop("call_soon", None)
        if step := self._first_step:
            context, self._first_step, self._its_context = self._its_context, None, self._context
            context.run(step)
        return task

    def _take_first_step(
        self, step: Callable[..., object], *args: Any, context: Context | None = None
    ) -> Any:
        loop = self._loop
        del loop.__dict__["call_soon"]
        if args or context is None:  # from a finalizer, or from a factory that began the task itself
            return loop.call_soon(step, *args, context=context)
        self._first_step, self._its_context = step, context
        return None
