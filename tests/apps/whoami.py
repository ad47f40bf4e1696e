"""Apps that answer with what they were told of the client."""

import json


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps({name: value for name, value in environ.items() if isinstance(value, str)}).encode()]


async def asgi(scope, receive, send):
    assert scope["type"] == "http"
    facts = {name: scope[name] for name in ("client", "server", "scheme", "http_version", "extensions")}
    facts["headers"] = [name.decode() for name, _ in scope["headers"]]
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(facts).encode()})


def handler(request):
    certificate = request.client_certificate
    return {"subject": certificate and certificate.subject}
