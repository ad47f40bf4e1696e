"""What RFC 9110, 7.6 asks of a proxy beyond passing a request on: Max-Forwards, and noticing a loop by Via."""

from prefork.http.answer import Answer
from prefork.server.request import Request

_MOST_PASSES = 10
_MOST_FORWARDS = 10**9
_REFLECTED = (b"host", b"max-forwards", b"user-agent", b"via")  # any other might hold a secret


def count_hop(request: Request) -> bytes | None:
    """The Max-Forwards line to pass on, which may be empty. None if the request has been answered here."""
    head = request.head
    if (head.get(b"via") or b"").count(b" prefork") >= _MOST_PASSES:
        request.tell(508, "A route leads back to this proxy.")
        return None
    if (digits := head.get(b"max-forwards")) is None:
        return b""
    if head.method not in ("OPTIONS", "TRACE") or not digits.isdigit():
        return b"Max-Forwards: %b\r\n" % digits
    if digits := digits.lstrip(b"0"):
        return b"Max-Forwards: %d\r\n" % min(int(digits[:11]) - 1, _MOST_FORWARDS)
    if head.method == "OPTIONS":
        request.respond(Answer(200), b"")
    else:
        lines = [head.line, *(b"%b: %b" % each for each in head.headers() if each[0] in _REFLECTED), b"", b""]
        request.respond(Answer(200, [(b"content-type", b"message/http")]), b"\r\n".join(lines))
    return None
