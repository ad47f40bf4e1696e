"""The least that a real app does, with no framework.

It reads the body, and answers with the client's address. Each answer has its own length, ETag and request id.
"""

from wsgiref.types import StartResponse, WSGIEnvironment

from bench.apps import NO_ID, PADDING, Receive, Scope, Send


def wsgi(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    if environ["REQUEST_METHOD"] == "POST":
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    tag = environ.get("HTTP_X_REQUEST_ID", NO_ID)
    body = (environ["REMOTE_ADDR"] + PADDING[tag[:2]]).encode()
    headers = [
        ("Content-Type", "text/plain"),
        ("Content-Length", str(len(body))),
        ("ETag", f'"{tag[:16]}"'),
        ("X-Request-Id", tag),
    ]
    start_response("200 OK", headers)
    return [body]


async def asgi(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        return
    while scope["method"] == "POST" and (await receive()).get("more_body"):
        pass
    tag = NO_ID.encode()
    for name, value in scope["headers"]:
        if name == b"x-request-id":
            tag = value
    body = (scope["client"][0] + PADDING[tag[:2].decode()]).encode()
    headers = [
        (b"content-type", b"text/plain"),
        (b"content-length", b"%d" % len(body)),
        (b"etag", b'"%b"' % tag[:16]),
        (b"x-request-id", tag),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
