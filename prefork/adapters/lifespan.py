"""ASGI lifespan.

An app fails to start by saying `lifespan.startup.failed`. One that raises or returns instead is taken not to
know the protocol, and is served all the same unless the lifespan is `required`.
"""

import asyncio
import traceback
from typing import Any

from prefork.adapters.call import AsgiApp, Message
from prefork.errors import PreforkError
from prefork.log import logger


class _NotLifespan(Exception):
    """The app answered as if to a request."""


class Lifespan:
    def __init__(self, app: AsgiApp, required: bool) -> None:
        self.state: dict[str, Any] = {}
        self._app = app
        self._required = required
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._replies: asyncio.Queue[Message] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._awaited: str | None = None  # the event that the app has yet to answer
        self._has_failed = False  # It has said so, with the cause, which frameworks then raise as well.

    async def start(self) -> None:
        self._task = asyncio.create_task(self._run())
        if cause := await self._tell("startup"):
            raise PreforkError(f"The app's lifespan failed at startup:\n{cause}")

    async def stop(self) -> None:
        if self._task and not self._task.done() and (cause := await self._tell("shutdown")):
            logger.error("The app's lifespan failed at shutdown:\n%s", cause)

    async def _tell(self, event: str) -> str | None:
        """Returns the cause, if it failed."""
        self._awaited = event
        self._events.put_nowait({"type": f"lifespan.{event}"})
        reply = await self._replies.get()
        if reply["type"].endswith(".failed"):
            return str(reply.get("message") or "It gave no reason.").rstrip()
        return None

    async def _run(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        reply = {"type": "lifespan.ended"}
        try:
            await self._app(scope, self._events.get, self._send)
        except BaseException as error:
            if self._is_failure(error):
                reply = {"type": "lifespan.failed", "message": traceback.format_exc()}
        self._reply(reply)

    def _is_failure(self, error: BaseException) -> bool:
        """Whether `error` fails the event that is awaited. If not, it is logged as it deserves."""
        if self._awaited == "startup" and not (self._required or isinstance(error, SystemExit)):
            if self._events.empty() and not isinstance(error, _NotLifespan):
                logger.warning(
                    "The app raised on lifespan.startup, and is served without a lifespan. "
                    "--lifespan on would make that an error.",
                    exc_info=error,
                )
            else:
                logger.debug("The app has no lifespan: it raised %r.", error)
            return False
        if isinstance(error, asyncio.CancelledError) and self._awaited != "startup":
            return False  # It has awaited a task that it had cancelled, which is an end like any other.
        if self._awaited is None and not self._has_failed:
            logger.error("The app's lifespan has raised", exc_info=error)
        return True

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            raise _NotLifespan(f"The app sent {message['type']!r} in its lifespan.")
        self._has_failed |= message["type"].endswith(".failed")
        self._reply(message)

    def _reply(self, message: Message) -> None:
        if self._awaited:
            self._awaited = None
            self._replies.put_nowait(message)
