"""What was done to the server and what it did, and the rules that the two must keep. No I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from bench.client import Reply
from bench.wires import CUT_SHORT

# SIGKILL takes effect a little after it is sent, and its victim may have read a request meanwhile.
_DYING = 0.5


@dataclass
class Span:
    began: float
    ended: float = math.inf


def _overlap(spans: Iterable[Span], began: float, ended: float) -> bool:
    return any(span.began <= ended and began <= span.ended for span in spans)


def _killed(times: Iterable[float], began: float, ended: float) -> bool:
    return any(began - _DYING <= at <= ended for at in times)


@dataclass
class Record:
    began: float = 0
    behind_front: bool = False
    """Whether clients' connections end in a front, and so outlive a worker."""
    rush: bool = False
    """While this is set the clients do not pause, so that a blow lands on a worker in mid-stride."""
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    events: list[tuple[float, str]] = field(default_factory=list)
    kills: dict[float, int] = field(default_factory=dict)
    """The pid of each killed worker, by the time of the kill."""
    front_kills: list[float] = field(default_factory=list)
    overloads: list[Span] = field(default_factory=list)
    """When a request may be refused."""
    crowds: list[Span] = field(default_factory=list)
    """When descriptors are short, so that a connection may be closed between requests."""
    answered: dict[int, int] = field(default_factory=dict)
    """The pid that answered each request."""
    failed: dict[int, Reply] = field(default_factory=dict)
    abandoned: set[int] = field(default_factory=set)
    """The requests whose clients meant to leave early, and did."""
    jobs: dict[int, str] = field(default_factory=dict)
    """The id of each job that was accepted."""

    def fault(self, when: float, what: str) -> None:
        recent = [f"{event} at {at - self.began:.2f}" for at, event in self.events if at <= when][-3:]
        self.faults.append(f"At {when - self.began:.2f} s: {what} (after {'; '.join(recent) or 'nothing'})")

    def note(self, what: str, when: float) -> None:
        self.counts[what] += 1
        self.events.append((when, what))

    @contextmanager
    def during(self, spans: list[Span]) -> Iterator[None]:
        spans.append(span := Span(perf_counter()))
        yield
        span.ended = perf_counter()

    def check_closing(self, why: str, last: Reply, noticed: float) -> None:
        """A connection ended after the reply `last`. If that was no answer or a refusal, it is judged itself."""
        if last.status in (0, 503):
            return
        self.counts["idle connections closed"] += 1
        holders = self.front_kills if self.behind_front else self.kills
        excused = _killed(holders, last.began, noticed) or _overlap(self.crowds, last.began, noticed)
        if why.startswith("garbled") or not excused:
            self.fault(noticed, f"an idle keep-alive connection ended: {why}")

    def _excuse(self, reply: Reply, begun_by: list[int]) -> str | None:
        """The one reason for which a request may fail as this one did, if there is any."""
        if len(begun_by) > 1:
            return None
        if reply.status == 503:
            rightly = (
                reply.retry_after and not begun_by and _overlap(self.overloads, reply.ended, reply.ended)
            )
            return "requests refused in a flood" if rightly else None
        if not reply.status and _killed(self.front_kills, reply.began, reply.ended):
            return "requests lost with a killed front"
        # A front owes the client a 502, unless part of the answer has gone out.
        told = (
            reply.status == 502 or reply.body.startswith(CUT_SHORT) if self.behind_front else not reply.status
        )
        if (
            told
            and _killed(self.kills, reply.began, reply.ended)
            and set(begun_by) <= set(self.kills.values())
        ):
            return "requests lost with a killed worker"
        return None

    def audit(self, ledger: Iterable[str], job_results: Mapping[int, object]) -> None:
        """Hold the ledger of what the app began against what the clients saw."""
        begun: dict[str, dict[int, list[int]]] = {"request": defaultdict(list), "job": defaultdict(list)}
        for line in ledger:
            what, number_text, pid_text = line.split()
            begun[what][int(number_text)].append(int(pid_text))
        requests, runs, killed = begun["request"], begun["job"], set(self.kills.values())

        for number in requests.keys() - self.answered.keys() - self.failed.keys() - self.abandoned:
            self.faults.append(f"Request {number} reached the app although it was never sent whole.")
        for number, pid in self.answered.items():
            if requests[number] != [pid]:
                self.faults.append(
                    f"Request {number} was answered by {pid}, but begun by {requests[number]}."
                )
        self.counts["requests abandoned in a flood"] = len(self.abandoned)
        for number in self.abandoned:
            if len(requests[number]) > 1:
                self.faults.append(f"Request {number} was abandoned, and begun by {requests[number]}.")
        for number, reply in self.failed.items():
            if excuse := self._excuse(reply, pids := requests[number]):
                self.counts[excuse] += 1
            else:
                outcome = (
                    f"{reply.status or 'no answer'} {reply.body[:80]!r} in {reply.ended - reply.began:.2f} s"
                )
                self.fault(reply.ended, f"request {number}, begun by {pids or 'nobody'}, got {outcome}")

        for number in self.jobs:
            if job_results.get(number) != number * 2:
                self.faults.append(f"Job {number} was accepted, but ended as {job_results.get(number)!r}.")
        for number, pids in runs.items():
            self.counts["jobs run again after a kill"] += len(pids) > 1
            if not set(pids[:-1]) <= killed:
                self.faults.append(f"Job {number} was run again although its worker was not killed: {pids}.")
