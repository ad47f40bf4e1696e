"""ASGI lifespan. An app that raises or returns before it has asked for the first event does not have one."""

import asyncio
import traceback
from typing import Any

from prefork.errors import PreforkError
from prefork.log import logger
from prefork.server.aio.call import AsgiApp, Message

_REQUEST_KEYS = ("body", "client", "headers", "method", "more_body", "path", "query_string", "raw_path")


class Lifespan:
    def __init__(self, app: AsgiApp) -> None:
        self.state: dict[str, Any] = {}
        self._app = app
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._replies: asyncio.Queue[Message] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._running = False  # startup is complete, and shutdown has not been asked for

    async def start(self) -> None:
        self._task = asyncio.create_task(self._run())
        if cause := await self._tell("startup"):
            raise PreforkError(f"The app's lifespan failed at startup:\n{cause}")

    async def stop(self) -> None:
        self._running = False
        if self._task and not self._task.done() and (cause := await self._tell("shutdown")):
            logger.error("The app's lifespan failed at shutdown:\n%s", cause)

    async def _tell(self, event: str) -> str | None:
        """Returns the cause, if it failed."""
        self._events.put_nowait({"type": f"lifespan.{event}"})
        reply = await self._replies.get()
        if reply["type"].endswith(".failed"):
            return str(reply.get("message") or "It gave no reason.").rstrip()
        return None

    async def _run(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        reply = {"type": "lifespan.unsupported"}
        try:
            await self._app(scope, self._events.get, self._send)
        except _NotLifespan:
            pass
        except (Exception, SystemExit) as error:
            # An app that takes every scope for a request reads the event too, then misses a request's key.
            mistaken = isinstance(error, KeyError) and error.args[:1] in [(key,) for key in _REQUEST_KEYS]
            if self._running:
                logger.exception("The app's lifespan has failed while it was serving")
            elif self._events.empty() and not mistaken:
                reply = {"type": "lifespan.failed", "message": traceback.format_exc()}
            else:
                logger.debug("The app has no lifespan: it raised %r.", error)
        self._replies.put_nowait(reply)

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            raise _NotLifespan
        if self._running and message["type"].endswith(".failed"):
            return  # Nobody is waiting for this. The exception that follows it is logged.
        self._running = message["type"] == "lifespan.startup.complete"
        self._replies.put_nowait(message)


class _NotLifespan(Exception):
    """The app answered as if to a request."""
