import errno
import os
import socket
import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefork.log import logger
from prefork.process.channel import MAX_MESSAGE, Channel, Link, frame
from prefork.process.reactor import Reactor


def receive(*pieces):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel, messages = Channel(ours), []
        for piece in pieces:
            theirs.sendall(piece)
            messages += channel.receive()
        return messages, channel.ended


@given(st.lists(st.binary(max_size=40), max_size=5), st.sets(st.integers(0, 400)))
def test_frames_arrive_whole_wherever_the_stream_is_cut(bodies, cuts):
    stream = b"".join(frame(body, to=3) + frame(b'{"op":"go"}') for body in bodies)
    edges = [0, *sorted(cuts), len(stream)]
    expected = [each for body in bodies for each in ({"op": "letter", "to": 3, "body": body}, {"op": "go"})]
    assert receive(*(stream[a:b] for a, b in pairwise(edges))) == (expected, False)


@pytest.mark.parametrize(
    "nonsense",
    [
        frame(b"{"),
        frame(b"[]"),
        frame(b'{"op":1}'),
        frame(b'{"op":"letter"}'),
        frame(b'{"op":"go","fds":[0]}'),
        frame(b"[" * 50_000),
        (MAX_MESSAGE + 1).to_bytes(4, "little") + bytes(10),
    ],
    ids=range(7),
)
def test_nonsense_ends_the_channel_after_what_came_before(nonsense):
    good = frame(b'{"op":"go"}')
    assert receive(good + nonsense + good, good) == ([{"op": "go"}], True)


def test_descriptors_stay_with_their_message_behind_a_backlog():
    sender, receiver = map(Channel, socket.socketpair())
    reader, writer = os.pipe()
    sender.send({"op": "large", "padding": "x" * (1 << 20)})
    sender.send({"op": "pipe"}, [writer])
    messages = []
    while len(messages) < 2:
        sender.flush()
        messages += receiver.receive()
    assert "fds" not in messages[0] and not sender.unsent
    with open(messages[1]["fds"][0], "wb") as file:
        file.write(b"through")
    with open(reader, "rb") as file:
        assert file.read() == b"through"
    sender.close()
    receiver.close()


def test_a_link_that_meets_the_limit_on_descriptors_in_flight_waits_without_spinning(caplog):
    class Limited(socket.socket):
        tries = 0

        def sendmsg(self, *arguments):
            self.tries += 1
            if self.tries <= 3:
                raise OSError(errno.ETOOMANYREFS, "Too many references")
            return super().sendmsg(*arguments)

    ours, theirs = socket.socketpair()
    reactor, other = Reactor(), Channel(theirs)
    link = Link(reactor, Limited(fileno=ours.detach()), print, print)
    link.start()
    logger.addHandler(caplog.handler)
    try:
        began = time.monotonic()
        link.send({"op": "fork"}, [os.dup(0)])
        while link.channel.unsent:
            reactor.turn(1)
    finally:
        logger.removeHandler(caplog.handler)
    [message] = other.receive()
    assert time.monotonic() - began > 0.05 and "descriptors in flight" in caplog.text
    os.close(*message["fds"])
    for each in (link, other, reactor):
        each.close()
