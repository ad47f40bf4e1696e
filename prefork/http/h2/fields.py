"""From the fields of an HTTP/2 request to a `Head`.

The head will be written out again as HTTP/1.1, where a line break, a space or a colon in the wrong place would
make another header or another request. So what comes out is only ever a head that the HTTP/1 reader could have
made, and anything else is refused, never mended. As there, the names are judged once for each order of them.
"""

import os
import re
from binascii import b2a_base64

from prefork.http.errors import BadMessage
from prefork.http.h1.fields import body_length
from prefork.http.h1.reader import IS_HOST, TARGET, expects_continue
from prefork.http.h2.hpack import CONNECTION_SPECIFIC
from prefork.http.h2.limits import MAX_HEAD
from prefork.http.head import TOKEN, Head, layouts
from prefork.http.memo import Memo, few_names

Texts = tuple[bytes, ...]

_PSEUDO = frozenset({b":method", b":scheme", b":authority", b":path", b":protocol"})
_IS_TOKEN = re.compile(TOKEN).fullmatch
_REQUEST_LINE = re.compile(rb"(%b) (?=/|\* )%b HTTP/2" % (TOKEN, TARGET)).fullmatch
_HARMLESS = b"\t" + bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))
_NEEDING_A_LOOK = frozenset({b":protocol", b"content-length", b"expect", b"te"})


class Malformed(BadMessage):
    """As RFC 9113, 8.1.1 means it: the stream ends with PROTOCOL_ERROR."""

    def __init__(self, reason: str) -> None:
        super().__init__(400, reason)


def _check_name(name: bytes) -> None:
    if not _IS_TOKEN(name) or name != name.lower():
        raise Malformed(f"The field name {name[:40]!r} is not a token in lower case, or is out of place.")
    if name in CONNECTION_SPECIFIC:
        raise Malformed(f"HTTP/2 has no {name.decode()} header.")


def _check_values(values: Texts) -> int:
    """Returns their size."""
    together = b"".join(values)
    if together.translate(None, _HARMLESS):
        raise Malformed("A field's value holds a line break or control character.")
    if (*map(bytes.strip, values),) != values:
        raise Malformed("A field's value begins or ends with white space.")
    return len(together)


class _Plan:
    """Where everything is among the values of a request with these names. The head gets its Host first."""

    __slots__ = (
        "cookies",
        "hosts",
        "kept",
        "layout",
        "method",
        "path",
        "plain",
        "protocol",
        "scheme",
        "size",
    )

    def __init__(self, names: Texts) -> None:
        pseudo: dict[bytes, int] = {}
        for place, name in enumerate(names):
            if name in _PSEUDO and name not in pseudo and place == len(pseudo):
                pseudo[name] = place
            else:
                _check_name(name)
        self.hosts = [place for place, name in enumerate(names) if name in (b":authority", b"host")]
        if pseudo.keys() == {b":method", b":authority"}:
            raise BadMessage(501, "A request needs :scheme and :path, and CONNECT is not supported.")
        if (
            not (pseudo.keys() >= {b":method", b":scheme", b":path"} and self.hosts)
            or names.count(b"host") > 1
        ):
            raise Malformed("A request needs :method, :scheme, :path and :authority, and at most one Host.")
        self.method, self.scheme, self.path = pseudo[b":method"], pseudo[b":scheme"], pseudo[b":path"]
        self.protocol = pseudo.get(b":protocol")
        self.cookies = [place for place, name in enumerate(names) if name == b"cookie"]
        self.kept = [self.hosts[0]]
        self.kept += [at for at in range(len(pseudo), len(names)) if names[at] not in (b"host", b"cookie")]
        cookie = [b"cookie"] if self.cookies else []
        self.layout = layouts[(b"host", *(names[place] for place in self.kept[1:]), *cookie)]
        self.size = sum(map(len, names))
        self.plain = len(self.hosts) == 1 and not self.layout.repeats and _NEEDING_A_LOOK.isdisjoint(names)


_plans: Memo[Texts, _Plan] = Memo(_Plan, few_names)


def read_head(names: Texts, values: Texts, ended: bool) -> Head:
    """`ended` says that no body follows. Raises BadMessage."""
    plan = _plans[names]
    if _check_values(values) + plan.size > MAX_HEAD:
        raise BadMessage(431, f"The request head is over the limit of {MAX_HEAD >> 10}K.")
    line = b"%b %b HTTP/2" % (values[plan.method], values[plan.path])
    if not (match := _REQUEST_LINE(line)) or match[1] != values[plan.method]:
        raise Malformed("The :method is not a token, or the :path is not a path.")
    method, target, path, query = match.groups(b"")
    kept = [values[place] for place in plan.kept]
    if plan.cookies:  # RFC 9113, 8.2.3: they are sent apart only so that they compress better.
        kept.append(b"; ".join([values[place] for place in plan.cookies if values[place]]))
    if not (kept[0] and IS_HOST(kept[0])) or values[plan.scheme] not in (b"https", b"http"):
        raise Malformed("The :authority is not a host name, or the :scheme is neither http nor https.")
    if target == b"*" and method != b"OPTIONS":
        raise Malformed("Only OPTIONS may have * for its :path.")
    if (method == b"CONNECT") != (plan.protocol is not None):
        raise Malformed("CONNECT with a :path needs a :protocol, and no other method may have one.")
    head = Head(line, method.decode(), target, path, query, "2", plan.layout, kept, 0 if ended else None)
    if not plan.plain:
        _look_closer(head, plan, values, ended)
    return head


def _look_closer(head: Head, plan: _Plan, values: Texts, ended: bool) -> None:
    head.layout.join_repeats(head.values)
    if values[plan.hosts[0]].lower() != values[plan.hosts[-1]].lower():
        raise Malformed("The Host header and the :authority differ.")
    if (codings := head.get(b"te")) is not None and codings.lower() != b"trailers":
        raise Malformed('In HTTP/2 the TE header can only be "trailers".')
    if b"content-length" in head.layout.places:
        try:
            head.length = body_length(head)
        except BadMessage as error:
            raise Malformed(str(error)) from None
        if head.length and (ended or plan.protocol is not None):
            raise Malformed("There is a Content-Length, but no body.")
    expects_continue(head)
    if plan.protocol is not None:
        if values[plan.protocol].lower() != b"websocket" or head.target == b"*":
            raise BadMessage(501, "The only :protocol understood is websocket.")
        _as_handshake(head)


def _as_handshake(head: Head) -> None:
    """Make RFC 8441's CONNECT into the GET that opens a WebSocket in HTTP/1.1, so that apps know only one way."""
    headers = [each for each in head.headers() if each[0] != b"sec-websocket-key"]
    key = b2a_base64(os.urandom(16), newline=False)
    headers += [(b"connection", b"upgrade"), (b"upgrade", b"websocket"), (b"sec-websocket-key", key)]
    head.method, head.length = "GET", 0
    head.layout, head.values = layouts[tuple(name for name, _ in headers)], [value for _, value in headers]
    head.layout.join_repeats(head.values)


def check_trailers(names: Texts, values: Texts) -> None:
    """They are dropped, as in HTTP/1. Raises Malformed."""
    for name in names:
        _check_name(name)
    _check_values(values)
