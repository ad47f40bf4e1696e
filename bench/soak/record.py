"""What was done to the server and what it did, and the rules that the two must keep. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from bench.client import Reply

# SIGKILL takes effect a little after it is sent, and its victim may have read a request meanwhile.
_DYING = 0.5


@dataclass
class Record:
    began: float = 0
    rush: bool = False
    """While this is set the clients do not pause, so that a blow lands on a worker in mid-stride."""
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    events: list[tuple[float, str]] = field(default_factory=list)
    kills: dict[float, int] = field(default_factory=dict)
    """The pid of each killed worker, by the time of the kill."""
    answered: dict[int, int] = field(default_factory=dict)
    """The pid that answered each request."""
    failed: dict[int, Reply] = field(default_factory=dict)
    jobs: dict[int, str] = field(default_factory=dict)
    """The id of each job that was accepted."""

    def fault(self, when: float, what: str) -> None:
        recent = [f"{event} at {at - self.began:.2f}" for at, event in self.events if at <= when][-3:]
        self.faults.append(f"At {when - self.began:.2f} s: {what} (after {'; '.join(recent) or 'nothing'})")

    def killed_during(self, began: float, ended: float) -> bool:
        return any(began - _DYING <= at <= ended for at in self.kills)

    def audit(self, ledger: Iterable[str], job_results: Mapping[int, object]) -> None:
        """Hold the ledger of what the app began against what the clients saw."""
        begun: dict[str, dict[int, list[int]]] = {"request": defaultdict(list), "job": defaultdict(list)}
        for line in ledger:
            what, number_text, pid_text = line.split()
            begun[what][int(number_text)].append(int(pid_text))
        requests, runs, killed = begun["request"], begun["job"], set(self.kills.values())

        for number in requests.keys() - self.answered.keys() - self.failed.keys():
            self.faults.append(f"Request {number} reached the app although it was never sent whole.")
        for number, pid in self.answered.items():
            if requests[number] != [pid]:
                self.faults.append(
                    f"Request {number} was answered by {pid}, but begun by {requests[number]}."
                )
        for number, reply in self.failed.items():
            pids = requests[number]
            in_flight = not reply.status and self.killed_during(reply.began, reply.ended)
            if in_flight and len(pids) <= 1 and set(pids) <= killed:
                self.counts["requests lost with a killed worker"] += 1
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
