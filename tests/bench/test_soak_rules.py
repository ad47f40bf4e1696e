"""The soak's audit must notice each thing that it claims to check."""

import pytest

from bench.client import Reply
from bench.soak.record import Record

LOST = Reply(began=10, ended=11, status=0, body=b"closed")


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
        ({"jobs": {1: "id"}, "kills": {5: 70}}, ["job 1 70", "job 1 71"], None),
        ({"jobs": {1: "id"}}, ["job 1 70", "job 1 71"], "was not killed"),
        ({"jobs": {2: "id"}}, [], "Job 2 was accepted"),
    ],
)
def test_only_a_kill_excuses_a_failure_or_a_second_run(facts, ledger, complaint):
    record = Record(**facts)
    record.audit(ledger, {1: 2})
    assert [complaint in fault for fault in record.faults] == ([True] if complaint else [])
