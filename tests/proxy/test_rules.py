"""The parts with no I/O: routes, heads, the choice of backend, and WebSocket framing."""

import itertools
import posixpath
import re
from collections import Counter
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from prefork.errors import PreforkError
from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.fields import FieldParser
from prefork.proxy import routes
from prefork.proxy.balance import Balancer, Candidate
from prefork.proxy.reply import read_reply
from prefork.proxy.tunnel import Frames

PREFIXES = {"": "web", "/api": "api", "/api/admin": "admin", "/café": "cafe"}


def outcome(path, prefixes=PREFIXES):
    try:
        return routes.Routes({("", prefix): to for prefix, to in prefixes.items()}).find(b"h", path.encode())
    except BadMessage as error:
        return error.status


@pytest.mark.parametrize(
    ("path", "expected"),
    {
        "/": "web",
        "/api": "api",
        "/api/": "api",
        "/apiary": "web",
        "/api/admin/x": "admin",
        "/api/administer": "api",
        "/api/a%2Fb": "api",
        "/api/a..b/.well-known//x;v=1": "api",
        "/caf%C3%A9/menu": "cafe",
        "/api/../x": 400,
        "/api/%2e%2E/x": 400,
        "/api/%252e%252e/x": 400,
        "/api/..;/x": 400,
        "/api/..%5cx": 400,
        "/api%2fadmin": 400,
        "/api//admin": 400,
        "/api/%61dmin": 400,
        "/api/admin;x": 400,
        "//api": 400,
        "*": 404,
    }.items(),
)
def test_a_path_takes_the_longest_prefix_or_is_refused(path, expected):
    assert outcome(path) == expected


def test_a_path_outside_every_route_is_not_found():
    assert outcome("/apiary", {"/api": "api"}) == 404


READINGS = [
    unquote,
    posixpath.normpath,
    lambda path: path.replace("\\", "/"),
    lambda path: re.sub("/+", "/", path),
    lambda path: re.sub(";[^/]*", "", path),
]
PIECES = ["/", "/", "/api", "/admin", "api", "admin", ".", "..", "%2e", "%2f", "%5C", "\\", ";", "%3b", "x"]


@given(st.lists(st.sampled_from(PIECES), max_size=7), st.permutations(READINGS), st.integers(1, 5))
def test_no_reading_of_an_accepted_path_leaves_its_route(pieces, readings, count):
    path = "/" + "".join(pieces)
    if (taken := outcome(path)) != 400:
        for read in readings[:count]:
            path = read(path)
        assert PREFIXES[max((p for p in PREFIXES if f"{path}/".startswith(f"{p}/")), key=len)] == taken


@pytest.mark.parametrize(
    "given_routes",
    [
        [],
        ["=9001"],
        ["=a,b"],
        ["=ftp://a:1"],
        ["=a:0"],
        ["=:80"],
        ["=a:1,"],
        ["=fd:3"],
        ["/a/..=b"],
        ["=a", "/=b"],
    ],
)
def test_a_mistaken_route_is_refused(given_routes):
    with pytest.raises(PreforkError, match="--route"):
        routes.parse(["/" + each.removeprefix("/") for each in given_routes])


@pytest.mark.parametrize(
    "raw",
    [
        b"HTTP/2 200",
        b"HTTP/1.1 600 Odd",
        b"HTTP/1.1 099 Odd",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        b"HTTP/1.1 200 OK\r\nContent-Length: -1",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked",
        b"HTTP/1.1 200 OK\r\nA: b\nContent-Length: 1",
        b"HTTP/1.1 200 OK\r\nA: b\r\n folded: c",
        b"HTTP/1.1 200 OK\r\nword",
    ],
)
def test_a_reply_that_could_be_read_two_ways_is_refused(raw):
    with pytest.raises(BadResponse):
        read_reply(raw + b"\r\n\r\n", FieldParser())


def balancer_of(count, round_robin=False):
    balancer = Balancer(round_robin)
    balancer.arrange([Candidate() for _ in range(count)])
    return balancer, balancer.members


@given(st.integers(1, 9), st.booleans())
def test_idle_backends_get_equal_shares(count, round_robin):
    balancer, members = balancer_of(count, round_robin)
    assert Counter(balancer.choose() for _ in range(20 * count)) == dict.fromkeys(members, 20)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.booleans())
def test_shares_follow_weights_when_idle_and_when_requests_pile_up(weights, round_robin):
    balancer, members = balancer_of(len(weights), round_robin)
    for member, weight in zip(members, weights, strict=True):
        member.weight = weight
    balancer.arrange(members)
    chosen = Counter(balancer.choose() for _ in range(sum(weights)))
    assert [chosen[each] for each in members] == weights
    for _ in range(200 * sum(weights)):
        balancer.choose().load += 1
    assert all(180 <= each.load / each.weight <= 220 for each in members)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=8, unique=True))
def test_the_busiest_is_never_chosen(loads):
    balancer, members = balancer_of(len(loads))
    for member, load in zip(members, loads, strict=True):
        member.load = load
    assert all(balancer.choose().load < max(loads) for _ in range(50))


def test_one_that_is_set_aside_is_chosen_only_if_all_are():
    balancer, (first, second) = balancer_of(2)
    first.aside = True
    balancer.arrange(balancer.members)
    assert {balancer.choose() for _ in range(8)} == {second}
    assert balancer.choose_another([second]) is first
    assert balancer.choose_another([first, second]) is None
    second.aside = True
    balancer.arrange(balancer.members)
    assert {balancer.choose() for _ in range(8)} == {first, second}


def test_a_backend_that_stays_slow_is_avoided_until_a_trial_finds_it_quick():
    balancer, (quick, slow) = balancer_of(2)
    quick.pace, slow.pace = 0.001, 0.05
    for _ in range(10):
        balancer.judge(slow, 0.05, now=1)
    assert slow in {balancer.choose() for _ in range(8)}, "one pause is no evidence"
    for now in (2, 3, 4):
        balancer.judge(slow, 0.05, now)
    balancer.review(4.5)
    assert {balancer.choose() for _ in range(8)} == {quick}
    balancer.review(5)
    assert slow in {balancer.choose() for _ in range(8)}
    balancer.judge(slow, 0.05, 5.1)
    assert {balancer.choose() for _ in range(8)} == {quick}
    balancer.judge(slow, 0.001, 6)
    assert slow.load == 0


def test_backends_that_are_all_slow_carry_no_handicap():
    balancer, members = balancer_of(3)
    for now, member in zip(range(30), itertools.cycle(members)):
        member.pace = 0.2
        balancer.judge(member, 0.3, now)
    assert [each.load for each in members] == [0, 0, 0]


@given(st.lists(st.sampled_from([0, 1, 125, 126, 65535, 65536]), min_size=1, max_size=4), st.data())
def test_the_next_frame_boundary_is_found_however_the_bytes_are_split(sizes, data):
    encoded = [Frame(Opcode.BINARY, b"\x7f" * size).serialize(mask=False) for size in sizes]
    stream, ends = b"".join(encoded), [0, *itertools.accumulate(map(len, encoded))]
    near = sorted({min(end + step, len(stream)) for end in ends for step in range(12)})
    cuts = sorted(data.draw(st.lists(st.sampled_from(near), min_size=1, max_size=5)))
    frames = Frames()
    for start, end in itertools.pairwise([0, *cuts]):
        assert frames.advance(stream[start:end]) == end - start
    reached = cuts[-1] + frames.advance(stream[cuts[-1] :], to_boundary=True)
    assert reached == min(end for end in ends if end >= cuts[-1])
