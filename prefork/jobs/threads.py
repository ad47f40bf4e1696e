"""A worker that runs many jobs at once.

Each job has a thread, and the coroutines of async jobs all run on one loop. The main thread runs no
job: it claims as many as there are free threads, and hands in what has ended. A page of the journal is
used again only once its outcome is stored. A job that may have killed a worker runs alone: see suspects.py.
"""

import asyncio
import ctypes  # noqa: F401 - or `raise_in` would import it in a signal handler, while the job runs on
import logging
import os
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from types import FrameType
from typing import Any

from prefork.jobs import rules
from prefork.jobs.errors import StoreError
from prefork.jobs.journal import JournalPage
from prefork.jobs.model import Claim, Outcome
from prefork.jobs.runner import Runner
from prefork.jobs.stores.base import POLL
from prefork.jobs.suspects import WaitingRoom

logger = logging.getLogger("prefork.jobs")

RELUCTANT = 0.25
"""A job that runs on for this long after it was told to stop may cost the worker its life, so no more are taken."""


class ThreadedRunner(Runner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._alarmed = False
        self._loop_thread = threading.Thread(
            target=_keep_running, args=[self._loop.get_loop()], name="job-loop", daemon=True
        )
        self._loop_thread.start()
        asyncio.set_event_loop(None)
        self._free = list(self._journal.pages)
        self._held: dict[JournalPage, Claim] = {}
        self._ended: dict[JournalPage, Outcome] = {}
        self._suspects = WaitingRoom(self._limits)
        self._returned: list[Outcome] = []  # of claims that were not begun, until the store has them
        self._todo: SimpleQueue[tuple[JournalPage, Claim] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._listening = threading.Event()

    def run(self, until: Callable[[], bool]) -> None:
        quit_reader, quit_writer = os.pipe()
        threading.Thread(
            target=self._listen, args=[quit_reader], name="prefork-job-bell", daemon=True
        ).start()
        while not until() or len(self._held) > len(self._ended):
            try:
                pause = self._dispatch(taking=not until())
            except StoreError as error:
                pause = self._outage.failed(error)
            self._reactor.turn(pause)
        os.close(quit_writer)
        for _ in self._threads:
            self._todo.put(None)
        for thread in self._threads:
            thread.join()
        self._leave([*self._ended.values(), *self._returned, *map(rules.returned, self._suspects.claims)])

    def on_alarm(self, number: int, frame: FrameType | None) -> None:
        super().on_alarm(number, frame)
        self._alarmed = True  # Only the store knows which jobs are cancelled.
        self._wake()

    def close(self) -> None:
        loop = self._loop.get_loop()
        loop.call_soon_threadsafe(loop.stop)
        self._loop_thread.join()
        super().close()

    def _dispatch(self, taking: bool) -> float:
        """Returns how long there is nothing to do, unless something happens."""
        now, attempts = time.monotonic(), list(self._attempts.values())
        if self._alarmed:
            self._alarmed = False
            lost = self._store.lost([attempt.claim for attempt in attempts])
            for attempt in attempts:
                if attempt.claim in lost:
                    attempt.stop(now, None)
        ended = dict(self._ended)
        running = [claim for page, claim in self._held.items() if page not in ended]
        if running:
            self._returned += map(rules.returned, self._suspects.offer(now, leaving=not taking))
        kept = [*running, *self._suspects.claims]
        reluctant = any(each.stopped_at and now - each.stopped_at > RELUCTANT for each in attempts)
        reserved = any(map(rules.is_suspect, kept)) or (running and self._suspects.is_offering(now))
        most = len(self._free) + len(ended) if taking and not (reluctant or reserved) else 0
        outcomes = [*ended.values(), *self._returned]
        batch = self._exchange(outcomes, most, self._tasks, [claim.run for claim in kept])
        self._returned.clear()
        for page in ended:
            del self._ended[page], self._held[page]
            self._free.append(page)
        self._accept(batch.claims)
        if taking and self._suspects.claims and not self._held:
            self._start_suspect()
            return 0
        if self._returned:
            return 0
        if len(batch.claims) == most:
            return POLL
        self._listening.set()
        return POLL if batch.next_due is None else min(batch.next_due, POLL)

    def _accept(self, claims: list[Claim]) -> None:
        """Jobs that come with a suspect go back, since it would have to wait for them."""
        has_suspect = any(map(rules.is_suspect, claims))
        for claim in claims:
            if has_suspect and rules.is_suspect(claim):
                self._suspects.admit(claim, time.monotonic())
            elif has_suspect and self._suspects.can_hand_back(claim):
                self._returned.append(rules.returned(claim))
            else:
                self._start(claim)

    def _start_suspect(self) -> None:
        claim = next(iter(self._suspects.claims))
        if not self._store.lost([claim]):  # It may have been cancelled while it waited.
            self._start(claim)
        self._suspects.discharge(claim)

    def _start(self, claim: Claim) -> None:
        page = self._free.pop()
        self._held[page] = claim
        self._todo.put((page, claim))
        if len(self._threads) < len(self._held):
            self._threads.append(
                threading.Thread(target=self._serve, name=f"job-{len(self._threads) + 1}", daemon=True)
            )
            self._threads[-1].start()

    def _serve(self) -> None:
        try:
            while work := self._todo.get():
                page, claim = work
                page.start([claim])
                self._ended[page] = self._perform(page, claim, time.monotonic())[0]
                self._wake()
        except BaseException:
            logger.exception("A job's thread has failed.")
            os._exit(1)  # Or its job would stay active for ever. The keeper takes it from here.

    def _listen(self, interrupt: int) -> None:
        """Waits for the store's bell while there are free threads. A ring for a full worker is passed on."""
        while self._listening.wait():
            try:
                self._store.wait(POLL, interrupt)
            except StoreError:
                time.sleep(0.1)
            self._listening.clear()
            self._wake()

    def _wake(self) -> None:
        self._reactor.call_from_thread(lambda: None)

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop.get_loop()).result()


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """Until it is stopped. asyncio lets these two out of the loop, besides giving them to the task's awaiter."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            return loop.run_forever()
