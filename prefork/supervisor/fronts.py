"""The master's part in the front: it gives fronts the listeners, and lends their socket pairs to the workers.

A stop has two steps. First the fronts stop accepting, and tell their clients to send no more. When each has said
that no further request can begin, the workers stop as usual, while the fronts carry the last answers.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import asdict, replace

from prefork.config import Settings
from prefork.lending.desk import Desk
from prefork.process.channel import Message
from prefork.process.cpus import usable_cpus
from prefork.supervisor import lending
from prefork.supervisor.children import Child
from prefork.supervisor.records import Phase, Pool
from prefork.supervisor.renewal import Renewal
from prefork.supervisor.reporting.view import View

_CPUS_EACH = 4  # A front keeps up with several workers that run a framework.
_LONGEST_FIRST_STEP = 5.0
# Of the master's descriptors. The rest are for the pairs, without which nobody is served.
_FOR_NEWCOMERS = 1 / 8
_FEWEST_PAIRS = 24  # However low the limit on descriptors, the master's spare ones cover these.
_TIDY = 0.25


def plan(settings: Settings) -> Pool:
    size = settings.front_workers or -(-usable_cpus()[0] // _CPUS_EACH)
    return Pool("front", "prefork.worker.front", None, size, "front", auxiliary=True, lasting=True)


class Fronts:
    """It opens the desks: one for the fronts, and one for the workers, or with --sticky one for each slot."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._supervisor = supervisor = view.supervisor
        self._sticky = supervisor.settings.sticky if view.command == "serve" else None
        self._addresses = [each.endpoint() for each in view.listeners]
        self._desks: dict[int, Desk] = {}  # by slot
        self._slots = self._open_slots()
        self._renewal = Renewal(supervisor, self._send_terms) if supervisor.settings.certfile else None
        self._loaded = (0, supervisor.settings.client_cert)
        self._expecting: set[Child] = set()
        self._stop_workers: Callable[[], object] | None = None
        # Those who wait here have yet to send a request, so --max-queue is not for them.
        self._fronts_desk = view.desks["front"] = lending.make_desk(
            supervisor,
            view.listeners,
            lambda: replace(supervisor.settings, max_queue=sys.maxsize),
            _FOR_NEWCOMERS,
        )
        self._fronts_desk.speaks_http1 = False
        self._fronts_desk.queue.sheds = False  # Before a handshake, a refusal could only be a bare reset.
        supervisor.before_drain = self._drain
        supervisor.on("fork", self._on_fork)
        supervisor.on("draining", lambda _child: self._review_slots())
        supervisor.on("exit", lambda child, _status: self._on_quiet(child))
        supervisor.on("decided", lambda _release, _failure: self._send_terms())
        supervisor.on("op:front-pairs", self._on_pairs)
        supervisor.on("op:front-quiet", lambda child, _message: self._on_quiet(child))
        self._tidy()

    def _fronts(self) -> list[Child]:
        return [each for each in self._supervisor.children.values() if each.record.slot.pool == "front"]

    # What fronts are told

    def _terms(self) -> Message:
        parts = self._renewal.current.parts if self._renewal else []
        return {
            "op": "terms",
            "settings": asdict(self._supervisor.settings),
            "slots": self._slots,
            "parts": parts,
        }

    def _send_terms(self) -> None:
        """Certificates go along only when they must be loaded again, since a front serves nobody meanwhile."""
        renewal, loaded = self._renewal, self._loaded
        self._loaded = (renewal.changes if renewal else 0, self._supervisor.settings.client_cert)
        for front in self._fronts():
            front.send(
                self._terms(), [os.dup(renewal.current.fd)] if renewal and loaded != self._loaded else []
            )

    def _on_fork(self, child: Child) -> None:
        slot, settings = child.record.slot, self._supervisor.settings
        if slot.pool == "front":
            secure = len(settings.bind) if self._renewal else 0
            compress = settings.compress and self._view.command == "serve"
            child.order.update(terms=self._terms(), secure=secure, sticky=self._sticky, compress=compress)
            child.order.update(
                seat=self._fronts_desk.seat(child.id, child.board, child.fds), addresses=self._addresses
            )
            if self._renewal:
                child.fds["credentials"] = os.dup(self._renewal.current.fd)
        elif slot.pool == "http":
            self._review_slots()
            seat = self._desk_of(slot.index if self._sticky else 0).seat(child.id, child.board, child.fds)
            child.order.update(seat=seat, addresses=self._addresses, fronted=True)

    # The workers' desks

    def _desk_of(self, slot: int) -> Desk:
        if slot not in self._desks:
            supervisor = self._supervisor
            desk = lending.make_desk(supervisor, [], lambda: supervisor.settings.behind_front())
            self._desks[slot] = self._view.desks[f"http {slot}" if slot else "http"] = desk
        return self._desks[slot]

    def _open_slots(self) -> list[int]:
        taken = sorted(each.index for each in self._supervisor.policy.slots if each.pool == "http")
        slots = taken if self._sticky and taken else [0]
        for slot in slots:
            self._desk_of(slot)
        return slots

    def _review_slots(self) -> None:
        if (slots := self._open_slots()) != self._slots:
            self._slots = slots
            self._send_terms()

    def _on_pairs(self, _front: Child, message: Message) -> None:
        """A pair that the master had no descriptor for has been closed, which its front sees."""
        taken = sum(each.connections for each in self._view.desks.values())
        room = max(lending.capacity(self._supervisor), _FEWEST_PAIRS) - taken
        for count, (slot, fd) in enumerate(zip(message["slots"], message.get("fds", ()), strict=False)):
            if count < room:
                self._desks[slot].admit(fd)
            else:
                self._desks[slot].decline(fd)

    def _tidy(self) -> None:
        """Requests that were on their way to a slot when it was closed go to another."""
        if self._sticky:
            self._review_slots()
            for slot in self._desks.keys() - self._slots:
                for fd in self._desks[slot].surrender():
                    self._desks[self._slots[slot % len(self._slots)]].admit(fd)
            self._supervisor.reactor.call_later(_TIDY, self._tidy)

    # Stopping

    def _drain(self, stop_workers: Callable[[], object]) -> None:
        supervisor = self._supervisor
        self._stop_workers = stop_workers
        self._expecting = {each for each in self._fronts() if each.record.phase is Phase.READY}
        supervisor.stop_delayed_by = "clients to finish sending the requests that they have begun"
        self._fronts_desk.stop()
        supervisor.policy.scale("front", 0)
        limit = min(_LONGEST_FIRST_STEP, supervisor.settings.graceful_timeout / 3)
        supervisor.reactor.call_later(limit if self._expecting else 0, self._end_first_step)

    def _on_quiet(self, child: Child) -> None:
        if child in self._expecting:
            self._expecting.remove(child)
            if not self._expecting:
                self._end_first_step()

    def _end_first_step(self) -> None:
        stop_workers, self._stop_workers = self._stop_workers, None
        if stop_workers:
            stop_workers()
