"""The load: what a balancer sends when every request is another visitor's.

No two requests are alike. Each has its own URL, cookie, client address and trace id. Their headers come in
a few dozen common orders, a tail of rare ones, and some that never come again.

A load generator has no time to invent a request, so a seeded pool of templates is made first. A template
has holes, such as `<serial>`, which `fill` here and wrk.lua fill from a number that never repeats.
"""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

Header = tuple[str, str]

SEED = 1
STRIDE = 2654435761
"""Odd, so that adding it visits every 32-bit number before it comes to one again."""

_TEMPLATES, _COMMON_ORDERS = 4096, 36
_RARE, _NEVER_AGAIN, _POSTS, _IPV6 = 0.04, 0.01, 0.15, 0.2
_LONG_BODY, _LONG_TEMPLATES = 2**15, 16
_runs = itertools.count()

_SYSTEMS = ("Windows NT 10.0; Win64; x64", "Macintosh; Intel Mac OS X 10_15_7", "Linux; Android 15; K")
_LANGUAGES = ("en-US,en;q=0.9", "en-GB,en;q=0.8", "de-DE,de;q=0.9,en;q=0.7", "fr-FR,fr;q=0.9", "ja", "pt-BR")
_WORDS = ("lamp", "oak+table", "caf%C3%A9", "red%20chair", "shelf", "rug", "desk", "mirror")
_ALWAYS = ("User-Agent", "Accept", "Accept-Encoding", "Cookie")
_FROM_BALANCER = ("X-Forwarded-For", "X-Forwarded-Proto", "X-Request-Id", "Traceparent")
_SOMETIMES = (
    *("Accept-Language", "Referer", "Origin", "Authorization", "If-None-Match", "Cache-Control", "Priority"),
    *("Sec-Fetch-Site", "Sec-Fetch-Mode", "Sec-Fetch-Dest", "Sec-Ch-Ua-Platform", "Sec-Ch-Ua-Mobile", "DNT"),
)


def _digits(dice: random.Random, count: int) -> str:
    return f"{dice.getrandbits(4 * count):0{count}x}"


def _values(dice: random.Random) -> dict[str, str]:
    """One visitor's value for every header that it might send."""
    browser = f"Chrome/{dice.randint(128, 150)}.0.{dice.randrange(8000)}.{dice.randrange(200)}"
    return {
        "Host": "localhost",
        "User-Agent": f"Mozilla/5.0 ({dice.choice(_SYSTEMS)}) AppleWebKit/537.36 {browser}",
        "Accept": dice.choice(("*/*", "application/json", "text/html,application/xml;q=0.9,*/*;q=0.8")),
        "Accept-Encoding": dice.choice(("gzip", "gzip, deflate, br", "gzip, deflate, br, zstd")),
        "Cookie": f"session=<serial>{_digits(dice, 24)}; seen={_digits(dice, dice.randint(4, 90))}",
        "X-Forwarded-For": "<ipv6>" if dice.random() < _IPV6 else "<ipv4>",
        "X-Forwarded-Proto": "https",
        "X-Request-Id": f"<serial>{_digits(dice, 24)}",
        "Traceparent": f"00-{_digits(dice, 24)}<serial>-{_digits(dice, 16)}-01",
        "Accept-Language": dice.choice(_LANGUAGES),
        "Referer": f"https://example.com/search?q={dice.choice(_WORDS)}&from=<number>",
        "Origin": "https://example.com",
        "Authorization": f"Bearer {_digits(dice, 40)}<serial>",
        "If-None-Match": f'"{_digits(dice, 8)}<serial>"',
        "Cache-Control": dice.choice(("no-cache", "max-age=0")),
        "Priority": f"u={dice.randrange(5)}, i",
        "Sec-Fetch-Site": dice.choice(("same-origin", "none", "cross-site")),
        "Sec-Fetch-Mode": dice.choice(("cors", "navigate")),
        "Sec-Fetch-Dest": dice.choice(("empty", "document")),
        "Sec-Ch-Ua-Platform": dice.choice(('"Windows"', '"macOS"', '"Android"')),
        "Sec-Ch-Ua-Mobile": dice.choice(("?0", "?1")),
        "DNT": "1",
    }


def _order(dice: random.Random) -> list[str]:
    """The names of one kind of client's headers. Those that came over HTTP/2 are in lower case."""
    own = [*_ALWAYS, *dice.sample(_SOMETIMES, dice.randint(3, 10))]
    dice.shuffle(own)
    names = ["Host", *own, *_FROM_BALANCER]
    return [name.lower() for name in names] if dice.random() < 0.3 else names


def fill(template: bytes, number: int) -> bytes:
    """The request that `template` stands for, for a 32-bit number."""
    return (
        template.replace(b"<serial>", b"%08x" % number)
        .replace(b"<number>", b"%d" % number)
        .replace(b"<ipv4>", b"%d.%d.%d.%d" % tuple(number.to_bytes(4)))
        .replace(b"<ipv6>", b"2001:db8::%x:%x" % divmod(number, 2**16))
    )


def first_number() -> int:
    """Where a run begins: four million requests on from where the last one did."""
    return next(_runs) * 2**22 * STRIDE % 2**32


@dataclass(frozen=True)
class Visitors:
    """Varied requests for one path. A field that is set is the same in all of them."""

    path: str = "/items/<number>"
    body: bytes | None = None
    """By default, 15% are POSTs of a little JSON. Empty makes all GETs, and anything else all POSTs."""
    headers: tuple[Header, ...] = ()
    """Sent after the visitor's own. A Transfer-Encoding says that `body` is already in chunks."""

    def templates(self) -> list[bytes]:
        return _templates(self)

    def __iter__(self) -> Iterator[bytes]:
        """Requests without end. Each iterator gives different ones."""
        numbers = itertools.count(first_number(), STRIDE)
        return (fill(template, next(numbers) % 2**32) for template in itertools.cycle(self.templates()))


@dataclass(frozen=True)
class Identical(Visitors):
    """One short request, over and over, as `wrk URL` sends it. No real traffic is like this."""

    def templates(self) -> list[bytes]:
        return [b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"]


@cache
def _templates(visitors: Visitors) -> list[bytes]:
    dice = random.Random(SEED)
    common = [_order(dice) for _ in range(_COMMON_ORDERS)]
    if len(visitors.body or b"") < _LONG_BODY:
        return [_template(visitors, dice, common) for _ in range(_TEMPLATES)]
    # Copying a long body around its holes would make the client the limit, and the head is a speck of it.
    few = (_template(visitors, dice, common) for _ in range(_LONG_TEMPLATES))
    return [fill(template, dice.getrandbits(32)) for template in few]


def _template(visitors: Visitors, dice: random.Random, common: list[list[str]]) -> bytes:
    rarity = dice.random()
    popularity = [1 / rank for rank in range(1, len(common) + 1)]
    names = _order(dice) if rarity < _RARE else dice.choices(common, popularity)[0]
    values = {name.lower(): value for name, value in _values(dice).items()}
    headers = [(name, values[name.lower()]) for name in names]
    if rarity > 1 - _NEVER_AGAIN:
        headers += [("X-Trial-<serial>", "on"), ("Accept-Language", "*;q=0.1")]
    headers += visitors.headers

    body = visitors.body
    if body is None and dice.random() < _POSTS:
        body = f'{{"order": "<serial>", "note": "{_digits(dice, dice.randint(10, 500))}"}}'.encode()
        headers.append(("Content-Type", "application/json"))
    if body and "Transfer-Encoding" not in dict(visitors.headers):
        headers.append(("Content-Length", str(len(body))))  # <serial> is as long as what fills it

    target = f"{visitors.path}?q={dice.choice(_WORDS)}&page={dice.randint(1, 40)}&view=<serial>"
    lines = [f"{'POST' if body else 'GET'} {target} HTTP/1.1", *map(": ".join, headers), "", ""]
    return "\r\n".join(lines).encode() + (body or b"")
