"""What turns a `server.request.Request` into the calls that an app expects: WSGI, ASGI, handlers and static files.

An adapter knows nothing of connections, loans or versions of HTTP, and keeps nothing of one request for the next.
"""
