"""`--jobs-path`: a job's state, events and cancellation, answered in front of the app.

Requests are begun and answered on the worker's loop, and the store is asked from other threads. So a
stream costs no thread, and a store that hangs holds up the loop for 5 ms a request at most.
"""

import json
import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import Any

from prefork.http.answer import Answer
from prefork.jobs import Job, Queue, StoreError
from prefork.jobs.web.watcher import Watch, Watcher
from prefork.process.reactor import Reactor
from prefork.server.request import App, Exchange, Request

logger = logging.getLogger("prefork.jobs")

HEARTBEAT = 15.0
"""Seconds of silence after which a stream gets a comment, so that proxies keep it open."""

_USUAL_LOOK = 0.005
_PRIVATE = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
_JSON = ((b"content-type", b"application/json"), *_PRIVATE)
_EVENTS = ((b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"), *_PRIVATE)
_ROUTES = {("GET", b""), ("HEAD", b""), ("DELETE", b""), ("GET", b"events"), ("HEAD", b"events")}


class JobsPath:
    """One for each worker, whatever the number of its threads."""

    def __init__(self, queue: Queue, prefix: str) -> None:
        self._queue = queue
        self._prefix = f"{prefix}/".encode()
        self._watcher = Watcher(queue)
        self._threads = ThreadPoolExecutor(4, "prefork-jobs")

    def before(self, app: App, reactor: Reactor, blocking: bool) -> App:
        """`app`, less the requests that are about a job. It is `blocking` if it is synchronous."""

        def serve(request: Request) -> None:
            head = request.head
            if head.raw_path.startswith(self._prefix):
                job_id, _, rest = head.raw_path[len(self._prefix) :].partition(b"/")
                if job_id and (head.method, rest) in _ROUTES:
                    look = self._threads.submit(self._look, job_id.decode("latin-1"), head.method == "DELETE")
                    return Inquiry(request, reactor, look, self._watcher if rest else None).begin(blocking)
            app(request)

        return serve

    def _look(self, job_id: str, cancel: bool) -> Job[Any] | None:
        if cancel:
            self._queue.cancel(job_id)
        return self._queue.get(job_id)


class Inquiry(Exchange):
    """One request. With a watcher, it becomes a stream once the job has been found."""

    def __init__(
        self, request: Request, reactor: Reactor, look: Future[Job[Any] | None], watcher: Watcher | None
    ) -> None:
        self._request = request
        self._reactor = reactor
        self._look = look
        self._watcher = watcher
        self._watch: Watch | None = None
        self._unsent: Job[Any] | None = None
        self._wrote_at = 0.0
        self._leaving = request.leaving

    def begin(self, blocking: bool) -> None:
        self._request.exchange = self
        # Back on the loop, a synchronous worker might begin a slow request, which this would wait for.
        if blocking and wait([self._look], _USUAL_LOOK).done:
            self._answer()
        else:
            self._look.add_done_callback(lambda _: self._reactor.call_from_thread(self._answer))

    @property
    def _open(self) -> bool:
        return self._request.exchange is self

    def _answer(self) -> None:
        if not self._open:
            return
        try:
            job = self._look.result()
        except Exception as error:
            logger.warning("%s", error, exc_info=not isinstance(error, StoreError))
            return self._respond(503, {"error": "The job store cannot be used at the moment."})
        if job is None:
            self._respond(404, {"error": "There is no such job."})
        elif self._watcher is None:
            self._respond(200, job.status())
        else:
            self._request.start(Answer(200, _EVENTS))
            self._on_change(job)
            if self._open:
                self._watch = Watch(job, self._post)
                self._watcher.add(self._watch)

    def _respond(self, status: int, document: dict[str, Any]) -> None:
        self._request.respond(Answer(status, _JSON), json.dumps(document).encode())

    def _post(self, job: Job[Any] | None) -> None:
        self._reactor.call_from_thread(lambda: self._on_change(job))

    def _on_change(self, job: Job[Any] | None) -> None:
        """A client that is behind gets only the latest state, once it has caught up."""
        self._unsent = None
        if job is None:
            self._write(b"", last=True)
        elif self._request.congested and not job.done:
            self._unsent = job
        else:
            # A browser reconnects to any stream that ends: soon if we are leaving, and slowly if it is done.
            retry = 60_000 if job.done else 250
            event = f"retry: {retry}\ndata: {json.dumps(job.status())}\n\n"
            self._write(event.encode(), last=job.done or self._leaving)

    def _write(self, data: bytes, last: bool = False) -> None:
        if last:
            self.on_close()
        if self._open:
            self._wrote_at = monotonic()
            self._request.write(data, last)

    def on_writable(self) -> None:
        if self._unsent:
            self._on_change(self._unsent)

    def on_sweep(self, now: float) -> None:
        if self._watch and now - self._wrote_at > HEARTBEAT and not self._request.congested:
            self._write(b":\n\n")

    def on_drain(self) -> None:
        self._leaving = True
        if self._watch:
            self._write(b"", last=True)

    def on_eof(self) -> None:
        if self._watcher:
            self._request.abort()

    def on_close(self) -> None:
        self._look.cancel()
        if self._watcher and self._watch:
            self._watcher.discard(self._watch)
