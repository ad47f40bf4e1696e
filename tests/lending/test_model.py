"""Every interleaving of the real `LoanTable` and `reclaim`, one shared access at a time.

A process is a function, and its state is the results of the accesses that it has made. To find its next access,
the function is run again with those results, and stopped at the first that is new. Time passes at any point.
"""

import fcntl
import os
from types import SimpleNamespace

import pytest

from prefork.lending import table
from prefork.lending.messages import OFFER
from prefork.process import system
from prefork.process.scoreboard import BEAT, REVOKED, TOP, Scoreboard

FD, TICKET = 0, 7
START = 100.0


class Next(BaseException):
    pass


class Replay:
    def __init__(self):
        self.results = iter(())

    def __call__(self, *access):
        for result in self.results:
            return result
        raise Next(access)


class Cells:
    def __init__(self, access, name):
        self.access, self.name = access, name

    def __getitem__(self, index):
        return self.access("get", (self.name, index))

    def __setitem__(self, index, value):
        self.access("set", (self.name, index), value)


def borrower(page, access):
    """Two requests, with each change of state that serving them makes, and then the loan is given back."""
    lost = []
    loans = table.LoanTable(page, -1, lost.extend)
    loans.beat = START
    for end in (loans.rest, loans.leave):
        if not loans.claim(FD) and lost:
            return loans.free(FD)
        access("set", "reading", True)
        loans.answer(FD)
        access("set", "reading", False)
        end(FD)
    loans.free(FD)


def master(page, access):
    if table.reclaim(page, -1, {TICKET}, 0, 1):
        access("set", "lent again", True)


def perform(memory, access):
    """The result, or `Next` if the access has to wait."""
    match access:
        case "get", cell:
            return memory[cell]
        case "set", cell, value:
            memory[cell] = value
        case "lock", fcntl.LOCK_UN:
            memory["locked"] = False
        case "lock", how if memory["locked"]:
            return "busy" if how & fcntl.LOCK_NB else Next
        case "lock", _:
            memory["locked"] = True
    return None


def explore(monkeypatch, locking=True):
    """Every state of shared memory that can be reached."""
    access = Replay()

    def lockf(_fd, how, *_range):
        if locking and access("lock", how) == "busy":
            raise BlockingIOError

    monkeypatch.setattr(table, "monotonic", lambda: access("get", "now"))
    monkeypatch.setattr(table.fcntl, "lockf", lockf)
    page = SimpleNamespace(
        offset=0, **{n: Cells(access, n) for n in ("states", "tickets", "times", "counts")}
    )
    page.table = lambda: bytes([page.states[FD]])
    first = {("states", FD): table.CLEAN, ("tickets", FD): TICKET, ("times", BEAT): START, "now": START}
    first |= {
        ("counts", REVOKED): 0,
        ("counts", TOP): 1,
        "locked": False,
        "reading": False,
        "lent again": False,
    }
    upcoming = {}

    def next_access(process, results):
        if (process, results) not in upcoming:
            access.results = iter(results)
            try:
                upcoming[process, results] = process(page, access)
            except Next as stop:
                upcoming[process, results] = stop.args[0]
        return upcoming[process, results]

    seen, frontier = set(), [(tuple(first.values()), (), ())]
    while frontier:
        if (state := frontier.pop()) in seen:
            continue
        seen.add(state)
        values, *histories = state
        yield (memory := dict(zip(first, values, strict=True)))
        if memory["now"] < START + 0.007:
            frontier.append((tuple((memory | {"now": memory["now"] + 0.0019}).values()), *histories))
        for index, process in enumerate((borrower, master)):
            changed, after = dict(memory), list(histories)
            if (step := next_access(process, histories[index])) and (
                result := perform(changed, step)
            ) is not Next:
                after[index] += (result,)
                frontier.append((tuple(changed.values()), *after))


def two_readers(memory):
    return memory["reading"] and memory["lent again"]


def test_two_processes_never_read_one_connection(monkeypatch):
    reclaimed = 0
    for memory in explore(monkeypatch):
        assert not two_readers(memory)
        reclaimed += memory["lent again"]
    assert reclaimed


def test_without_the_lock_they_would(monkeypatch):
    assert any(map(two_readers, explore(monkeypatch, locking=False)))


def test_trusting_a_lease_for_longer_than_it_lasts_they_would(monkeypatch):
    monkeypatch.setattr(table, "TRUST", 1.5 * table.LEASE)
    assert any(map(two_readers, explore(monkeypatch)))


def test_a_crash_at_any_point_never_has_a_begun_request_lent_again(monkeypatch):
    verdicts = set()
    for memory in explore(monkeypatch):
        page = SimpleNamespace(
            table=lambda memory=memory: bytes([memory["states", FD]]),
            tickets=[memory["tickets", FD]],
            inbox=bytes(OFFER.size),
        )
        verdicts.add((memory["reading"], (TICKET, True) in table.left_behind(page)))
    assert verdicts == {(False, True), (False, False), (True, False)}


@pytest.mark.parametrize("change", ["answer", "rest_pinned", "leave", "end", "free"])
def test_only_a_loan_that_rests_can_be_taken_from_a_living_lane(change):
    board = Scoreboard(system.anonymous_file("board", Scoreboard.size(1, 8)), 1, 8)
    loans = table.LoanTable(board.lanes[0], board.fd, print)
    loans.enter(FD, TICKET)
    assert table.reclaim(board.lanes[0], board.fd, {TICKET}, 0, 1) == []
    getattr(loans, change)(FD)
    assert table.reclaim(board.lanes[0], board.fd, {TICKET}, 0, 1) == []
    loans.rest(FD)
    assert table.reclaim(board.lanes[0], board.fd, {TICKET}, 0, 1) == [TICKET]
    os.close(board.fd)
