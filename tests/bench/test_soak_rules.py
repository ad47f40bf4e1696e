"""The soak's audit must notice each thing that it claims to check."""

import pytest

from bench.client import Reply
from bench.soak.record import Record, Span

LOST = Reply(began=10, ended=11, status=0, body=b"closed")
REFUSED = Reply(10, 11, 503, b"", retry_after=True)
KILL = {"kills": {10.5: 70}}
FRONT = {"behind_front": True, **KILL}


@pytest.mark.parametrize(
    ("facts", "ledger", "complaint"),
    [
        ({"answered": {1: 70}}, ["request 1 70"], None),
        ({"answered": {1: 70}}, ["request 1 71", "request 1 70"], "begun by [71, 70]"),
        ({"answered": {1: 70}}, [], "begun by []"),
        ({}, ["request 0 70"], "never sent whole"),
        ({"failed": {1: LOST}, "kills": {10.5: 70}}, ["request 1 70"], None),
        ({"failed": {1: LOST}, "kills": {10.5: 70}}, [], None),
        ({"failed": {1: LOST}, "kills": {10.5: 70}}, ["request 1 71"], "no answer"),
        ({"failed": {1: LOST}, "kills": {5: 70}}, [], "no answer"),
        ({"failed": {1: Reply(10, 11, 503, b"")}, "kills": {10.5: 70}}, [], "503"),
        ({"failed": {1: REFUSED}, "overloads": [Span(9, 12)]}, [], None),
        ({"failed": {1: REFUSED}, "overloads": [Span(5, 10.5)]}, [], "503"),
        ({"failed": {1: REFUSED}, "overloads": [Span(9, 12)]}, ["request 1 70"], "503"),
        ({"failed": {1: Reply(10, 11, 503, b"")}, "overloads": [Span(9, 12)]}, [], "503"),
        ({"failed": {1: LOST}, "overloads": [Span(9)], "crowds": [Span(9)]}, [], "no answer"),
        ({"abandoned": {1}}, ["request 1 70"], None),
        ({"abandoned": {1}}, ["request 1 70", "request 1 71"], "abandoned"),
        ({"failed": {1: Reply(10, 11, 502, b"")}, **KILL}, ["request 1 70"], "502"),
        ({"failed": {1: Reply(10, 11, 502, b"")}, **FRONT}, ["request 1 70"], None),
        ({"failed": {1: Reply(10, 11, 502, b"")}, **FRONT}, ["request 1 71"], "502"),
        ({"failed": {1: LOST}, **FRONT}, ["request 1 70"], "no answer"),
        ({"failed": {1: Reply(10, 11, 0, b"cut short: closed")}, **FRONT}, ["request 1 70"], None),
        ({"failed": {1: LOST}, "front_kills": [10.5], **FRONT}, ["request 1 71"], None),
        ({"jobs": {1: "id"}, "kills": {5: 70}}, ["job 1 70", "job 1 71"], None),
        ({"jobs": {1: "id"}}, ["job 1 70", "job 1 71"], "was not killed"),
        ({"jobs": {2: "id"}}, [], "Job 2 was accepted"),
    ],
)
def test_only_a_kill_or_a_flood_excuses_a_failure_or_a_second_run(facts, ledger, complaint):
    record = Record(**facts)
    record.audit(ledger, {1: 2})
    assert [complaint in fault for fault in record.faults] == ([True] if complaint else [])


@pytest.mark.parametrize(
    ("facts", "why", "excused"),
    [
        ({}, "closed", False),
        (KILL, "closed", True),
        (KILL, "garbled: a response that nothing asked for", False),
        (FRONT, "closed", False),
        ({"front_kills": [10.5], **FRONT}, "closed", True),
        ({"crowds": [Span(11, 11.5)]}, "closed with notice", True),
        ({"crowds": [Span(1, 2)]}, "closed with notice", False),
    ],
)
def test_an_idle_connection_may_end_only_with_its_holder_or_for_want_of_descriptors(facts, why, excused):
    record = Record(**facts)
    record.check_closing(why, last=Reply(10, 10.1, 200, b""), noticed=12)
    assert (not record.faults) == excused
