import json
import math
import socket
import threading
from collections import defaultdict
from datetime import date
from http import HTTPStatus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefork import PreforkError, current_worker
from prefork.process import letters
from prefork.process.channel import MAX_MESSAGE, MAX_UNREAD
from tests.support import GUARD, Client, until

APPS = [{"app": f"puppet:{name}()"} for name in ("handler", "wsgi", "asgi")]
KINDS = [*APPS, {"app": "puppet:wsgi()", "threads": 3}, {"run": "puppet:main"}, {"run": "puppet:async_main"}]
VALUES = [None, 0, "", "naïve \U0001f600 \0\n", [1.5, True], {"op": "drain", "fds": [0]}, *range(1000)]


def test_there_is_no_current_worker_outside_one():
    assert current_worker() is None


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_messages_go_both_ways_and_between_workers_in_order(make, kind):
    cluster, events = make(**kind, workers=3)
    cluster.broadcast("before the start")
    with cluster:
        one = cluster.workers[1]
        for value in VALUES:
            one.send(value)
        one.send({"broadcast": VALUES})
        one.send({"tell": 3, "what": "only for three"})
        one.send("last")
        expected = ["before the start", *VALUES]
        assert events.messages(1, len(expected) + 1) == [*expected, "last"]
        assert events.messages(2, len(expected)) == expected
        assert events.messages(3, len(expected) + 1) == [*expected, "only for three"]


@pytest.mark.parametrize("kind", APPS, ids=str)
def test_an_app_sends_from_a_request_and_is_told_of_the_drain(make, kind):
    cluster, events = make(**kind)
    with cluster, Client(socket.create_connection(cluster.addresses[0], GUARD)) as client:
        client.ask("/hello")
    assert events.messages(1, 2) == ["/hello", "draining"]


def test_what_was_sent_before_a_disconnect_arrives_and_so_do_last_words(make):
    cluster, events = make(run="puppet:main")

    def part(worker, message):
        if message == "hello":
            worker.send({"pour": 200, "size": 10_000})
            worker.disconnect()

    cluster.on("message", part)
    cluster.broadcast("hello")
    cluster.run()
    assert [message[0] for message in events.messages(1, 202)[1:-1]] == list(range(200))
    assert [name for name, *_ in events.seen[-3:]] == ["message", "disconnect", "exit"]


def test_both_sides_can_send_a_lot_at_once(make):
    cluster, events = make("puppet:handler()")
    with cluster:
        worker, large = cluster.workers[1], "é" * (10 << 20)
        worker.send({"pour": 20, "size": 1 << 20})
        worker.send(large)
        *poured, echo = events.messages(1, 21)
        assert poured == [[number, "x" * (1 << 20)] for number in range(20)] and echo == large


def test_each_thread_s_messages_keep_their_order(make):
    cluster, events = make(run="puppet:main")

    def send(name):
        for number in range(500):
            cluster.workers[1].send([name, number])

    with cluster:
        for name in "abcd":
            threading.Thread(target=send, args=name).start()
        echoes = events.messages(1, 2000)
    for name in "abcd":
        assert [number for sender, number in echoes if sender == name] == list(range(500))


def test_a_worker_that_does_not_read_holds_nobody_up_and_loses_nothing_that_was_accepted(make, tmp_path):
    cluster, events = make(run="puppet:late")
    other = cluster.fork({"EAGER": 1})
    with cluster:
        padding, sent = "x" * (4 << 20), 0
        with pytest.raises(PreforkError, match=r"worker 1 has yet to read .* 128M"):
            for sent in range(1000):
                cluster.workers[1].send([sent, padding])
        assert sent == MAX_UNREAD // len(padding) - 1
        with pytest.raises(PreforkError, match="worker 1 has yet to read"):
            cluster.broadcast(["refused", padding])
        other.send("alive")
        assert events.messages(2, 1) == ["alive"]
        (tmp_path / "listen").touch()
        assert events.messages(1, sent) == list(range(sent))


def test_a_worker_that_floods_another_gets_the_error(make, tmp_path):
    cluster, events = make(run="puppet:late")
    cluster.fork({"EAGER": 1}).send({"flood": 1})
    with cluster:
        [[sent, error]] = events.messages(2, 1)
        assert "worker 1 has yet to read" in error and sent < 40
        (tmp_path / "listen").touch()
        assert events.messages(1, sent) == list(range(sent))

        def is_let_through_again():
            cluster.workers[2].send({"tell": 1, "what": ["again"]})
            return len(events.of("message", 1)) > sent

        until(is_let_through_again)


def test_broadcasts_are_not_held_up_for_a_worker_that_never_listens_or_never_came(make):
    cluster, events = make(run="puppet:late", workers=2)
    cluster.broadcast(["early"])
    cluster.scale(1)
    cluster.fork({"EAGER": 1})
    with cluster:
        cluster.workers[1]._member.record.born -= 60  # as if --boot-timeout had passed
        for number in range(MAX_UNREAD // (8 << 20) + 2):
            cluster.broadcast({"pour": 1, "size": 0, "padding": "x" * (8 << 20)})
            events.wait("message", 3, number + 1)
        cluster.disconnect(timeout=0)


def test_a_failing_listener_is_logged_on_either_side_and_all_goes_on(make, capfd):
    cluster, events = make(run="puppet:main")
    heard = []
    cluster.on("message", lambda *_: 1 / 0)
    cluster.on("message", lambda _, message: heard.append(message))
    with cluster:
        cluster.broadcast("raise")
        cluster.broadcast("still here")
        events.wait("message")
    log = capfd.readouterr().err
    assert heard == ["still here", "draining"]
    assert "ZeroDivisionError" in log and "RuntimeError: from a listener" in log


def test_a_message_past_the_size_limit_is_refused(make):
    cluster, _ = make(run="puppet:main")
    with pytest.raises(PreforkError, match="the limit is 64M"):
        cluster.broadcast("x" * MAX_MESSAGE)


@pytest.mark.parametrize(
    "value",
    [b"bytes", {1}, object(), date.min, math.nan, -math.inf, "\ud800", {date.min: 1}, {(1,): 1}, {b"k": 1}],
)
def test_what_json_cannot_hold_is_refused_and_not_turned_into_something_else(value):
    with pytest.raises((TypeError, ValueError)):
        letters.encode({"in": [value]})


def test_what_json_can_nearly_hold_is_converted_as_the_standard_library_does():
    value = defaultdict(list, {1: (2, HTTPStatus.OK), "huge": 10**30})
    assert letters.decode(letters.encode(value)) == json.loads(json.dumps(value))


scalars = st.none() | st.booleans() | st.integers() | st.text()
scalars |= st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)
)
def test_any_json_value_arrives_as_it_was(value):
    assert repr(letters.decode(letters.encode(value))) == repr(value)
