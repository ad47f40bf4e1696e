"""Writing responses. The app chooses the status, headers and body; the framing is always ours.

So whatever an app does, the client gets the response that was meant or sees the connection close: never a forged
header, and never a body that runs into the next response.
"""

from prefork.http.answer import BODYLESS, Answer, Text, date_line, left_after, notice
from prefork.http.head import Head

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


def whole_response(answer: Answer, body: bytes) -> bytes | None:
    """A short cut past `ResponseWriter`, for a kept-alive HTTP/1.1 request other than HEAD. None if it is no use."""
    if answer.closes or answer.status in BODYLESS:
        return None
    date = b"" if answer.dated else date_line()
    if answer.length == len(body):
        end = b"\r\n"
    elif answer.length is None:
        end = b"content-length: %d\r\n\r\n" % len(body)
    else:
        return None
    return b"".join((b"HTTP/1.1 ", answer.status_text, b"\r\n", answer.lines, date, end, body))


def switching_response(answer: Answer) -> bytes:
    """A 101 with the headers of `answer`."""
    return b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\n%b\r\n" % answer.lines


class ResponseWriter:
    """Frames one response. `size` is the length of the body, if that is known although it was not declared.

    One that is `relayed` goes to a front, which understands chunks whatever its client does.
    """

    __slots__ = ("_chunked", "_left", "keep_alive", "mute", "opening")

    def __init__(
        self,
        head: Head | None,
        answer: Answer,
        keep_alive: bool,
        size: int | None = None,
        relayed: bool = False,
    ) -> None:
        modern = relayed or head is None or head.version != "1.0"
        asked_head = head is not None and head.method == "HEAD"
        bodyless = answer.status in BODYLESS
        self.mute = bodyless or asked_head  # the body is dropped
        self._left = answer.length
        self._chunked = False
        framing = b""
        if self._left is None and not bodyless:
            if size is not None and (size or not asked_head):
                self._left = size
                framing = b"content-length: %d\r\n" % size
            elif not asked_head and modern:
                self._chunked = True
                framing = b"transfer-encoding: chunked\r\n"
            elif not asked_head:
                keep_alive = False  # HTTP/1.0 can mark the end only by closing.
        self.keep_alive = keep_alive and not answer.closes
        if not self.keep_alive:
            framing += b"connection: close\r\n"
        elif not modern:
            framing += b"connection: keep-alive\r\n"
        date = b"" if answer.dated else date_line()
        # Empty once it has been handed out.
        self.opening = b"HTTP/1.1 %b\r\n%b%b%b\r\n" % (answer.status_text, answer.lines, date, framing)

    def frame(self, size: int, last: bool) -> tuple[bytes, bytes]:
        """What goes before and after the next `size` bytes of body. The first "before" begins with the head."""
        before, after = self.opening, b""
        if self.mute:
            pass
        elif self._chunked:
            if size:
                before += b"%x\r\n" % size
                after = b"\r\n"
            if last:
                after += b"0\r\n\r\n"
        elif self._left is not None:
            self._left = left_after(self._left, size, last)
        self.opening = b""
        return before, after


def parting_words(status: int, detail: str = "", *headers: tuple[Text, Text]) -> bytes:
    """The bytes of a `notice` that closes the connection, for a sender that has not read the request."""
    answer, body = notice(status, detail, *headers)
    return ResponseWriter(None, answer, False, len(body)).opening + body
