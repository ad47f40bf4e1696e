"""Who may use the dashboard.

- With a token, whoever presents it. Without one, only this machine, under a loopback name: a page
  that points its own name at 127.0.0.1 is same-origin to the browser, but still sends that name.
- Never another site's page, token or not, since a browser repeats a password that it has been given.
  A link to the dashboard may be followed from anywhere.
"""

import base64
import hmac
import ipaddress
from collections.abc import Mapping

from prefork.jobs.web.refusal import Refusal

_CHALLENGE = ("www-authenticate", 'Basic realm="prefork", charset="UTF-8"')


class Guard:
    """`local` says that only this machine can connect."""

    def __init__(self, token: str | None, *, local: bool) -> None:
        self._token = token.encode() if token else None
        self._local = local

    def check(self, method: str, path: str, headers: Mapping[bytes, bytes]) -> None:
        following_link = (method, path, headers.get(b"sec-fetch-dest")) == ("GET", "/", b"document")
        if _is_foreign(headers) and not following_link:
            raise Refusal(403, "Pages of other sites may not use the dashboard.")
        if self._token:
            if not hmac.compare_digest(_credential(headers.get(b"authorization", b"")), self._token):
                raise Refusal(401, "Give the --admin-token as the password or as a Bearer token.", _CHALLENGE)
        elif not self._local:
            raise Refusal(403, "On an address that is not loopback, the dashboard needs --admin-token.")
        elif b"x-forwarded-for" in headers or b"forwarded" in headers:
            raise Refusal(403, "Behind a proxy, the dashboard needs --admin-token.")
        elif not is_loopback(_host_name(headers.get(b"host", b"").decode("latin-1"))):
            raise Refusal(403, "Use localhost or a loopback address. Any other name needs --admin-token.")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


def _is_foreign(headers: Mapping[bytes, bytes]) -> bool:
    if headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
        return True
    host = headers.get(b"host", b"").lower()
    return b"origin" in headers and headers[b"origin"].lower() not in (b"http://" + host, b"https://" + host)


def _credential(authorization: bytes) -> bytes:
    scheme, _, value = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
