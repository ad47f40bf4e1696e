"""A real lane in this process, with socket pairs in place of its clients and its master."""

import socket

from prefork.config import Settings
from prefork.lending.borrower import Seat
from prefork.net.space import Space
from prefork.process import descriptors, system
from prefork.process.reactor import Reactor
from prefork.process.roster import SEATS_USED, Roster
from prefork.process.scoreboard import Scoreboard
from prefork.server.lane import Lane, Site

CUT = b"\xfe"  # in an input, where one write ends and the next begins

HTTP_WORDS = [
    *(CUT, b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b"HTTP/1.0", b"HTTP/1.1", b"HEAD", b"CONNECT", b"OPTIONS * "),
    *(b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"Expect: 100-continue\r\n", b"Host: [::1]:1\r\n"),
    *(b"Connection: close\r\n", b"Connection: keep-alive, Upgrade\r\n", b"Upgrade: websocket\r\n", b"Trailer: a\r\n"),
    *(b"X-Forwarded-For: 10.0.0.1, ::1\r\n", b"X-Forwarded-Proto: https\r\n", b"http://a/", b"%2F", b"%2e%2e/", b"%ff"),
]  # fmt: skip

REQUESTS = [
    b"GET /a?b=c HTTP/1.1\r\nHost: a\r\nCookie: d=e\r\n\r\n\xfeHEAD / HTTP/1.1\r\nHost: a\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nhe\xfelloGET / HTTP/1.0\r\n\r\n",
    b"PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\xfe\n0\r\nT: u\r\n\r\n",
    b"POST http://a/%41 HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n\xfex",
    b"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Forwarded-For: ::1\r\n\r\n",
]


class Peer:
    """The far end of a connection."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.sock = sock
        self.heard = b""
        self.ended = False

    def say(self, data: bytes) -> None:
        try:
            self.sock.sendall(data)
        except ConnectionError:
            pass

    def listen(self) -> None:
        try:
            while not self.ended and (data := self.sock.recv(1 << 16)):
                self.heard += data
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self.ended = True

    def close(self) -> None:
        self.ended = True
        self.sock.close()


class _Watched(Reactor):
    def busy(self) -> bool:
        return bool(self._soon or self._poller.poll(0))


class Rig:
    def __init__(self, settings: Settings, blocking: bool) -> None:
        capacity = 4096
        board = Scoreboard(system.anonymous_file("scoreboard", Scoreboard.size(1, capacity)), 1, capacity)
        roster = Roster.create()
        roster.flags[SEATS_USED] = 1
        self._queue, queue = descriptors.socket_pair()
        self._line, line = descriptors.socket_pair()
        space = Space(roster, 0, settings.max_spill, lambda: None)
        site = Site(settings, Seat(1, 0, roster, board, queue, line), space, [], [("a", 80)])
        self.reactor = _Watched()
        self.lane = Lane(site, 0, self.reactor, blocking)

    def connect(self) -> Peer:
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        transport = self.lane.enter(theirs, ("127.0.0.1", 1), 0)
        transport.pin()  # There is no master to give it back to.
        transport.rewatch()
        return Peer(ours)

    def run(self, *peers: Peer) -> None:
        """Until the lane waits for its peers, who read all that comes."""
        for _ in range(10_000):
            for peer in peers:
                peer.listen()
            if not self.reactor.busy():
                return
            self.reactor.turn(0)
        raise AssertionError("the lane spins")
