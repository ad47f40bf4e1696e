"""How a route is spelled: `[HOST]/PREFIX=TO`, with options after it, or a table that says the same.

api.example.com/v1=https://10.0.0.5,https://10.0.0.6 strip weights=3,1 health=/healthz ca=internal.pem
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from prefork.config import values as v

NAME_RULE = "A service's name is up to 63 letters, digits, - and _, and not digits alone."

_FORM = "/api=SERVICE, /api=HOST:PORT,HOST:PORT or example.com/api=SERVICE"
_IS_NAME = re.compile(r"(?!\d+$)[A-Za-z0-9][A-Za-z0-9_-]{0,62}").fullmatch
_IS_HOST = re.compile(r"(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]").fullmatch
_URL = re.compile(r"(?i:(https?))://([^/]*)(.*)").fullmatch
_OPTIONS = ("strip", "weights", "health", "health_interval", "health_timeout", "ca", "server_name")
_BEFORE_OPTION = re.compile(r"\s+(?=[\w-]+(?:=|\s|$))").split
_KEYS = ("host", "prefix", "to", *_OPTIONS)
_SYNONYMS = {
    **dict.fromkeys(("backend", "backends", "service", "target", "upstream", "upstreams"), "to"),
    **dict.fromkeys(("path", "match", "from"), "prefix"),
    **dict.fromkeys(("ca_file", "cafile"), "ca"),
    "hosts": "host",
    "strip_prefix": "strip",
    "health_check": "health",
    "health_path": "health",
}
_weight = v.count(0, 1000)


class Target(NamedTuple):
    """Where a route leads. Routes that have equal targets share their backends' connections and health."""

    name: str  # a service's, or addresses with commas between them
    weights: tuple[int, ...] = ()  # one for each address
    tls: bool = False
    ca: str = ""
    server_name: str = ""  # for certificates, in place of each address's own host
    health: str = ""  # a path, or http://HOST/PATH
    health_interval: float = 1.0
    health_timeout: float = 5.0


class Route(NamedTuple):
    host: str  # in lower case; empty for any
    prefix: str  # with no slash at its end, so the root is empty
    strip: bool
    target: Target


def is_service_name(word: str) -> bool:
    return bool(_IS_NAME(word))


def backend_address(word: str) -> str:
    """`word`, if it is an address that can be connected to. Raises ValueError."""
    try:
        address = v.address(word)
    except ValueError:
        address = None
    if address is None or address != word or address.startswith("fd:") or address.endswith(":0"):
        raise ValueError(f"{word!r} is not HOST:PORT, [HOST]:PORT or unix:PATH.")
    return address


def read(value: object) -> str:
    parse(text := v.text(value))
    return text


def parse(text: str) -> Route:
    """Raises ValueError."""
    where, _, rest = text.partition("=")
    host, slash, path = where.strip().partition("/")
    if not (rest.strip() and (slash or "." in host)):
        raise ValueError(f"expected the form {_FORM}.")
    to, *words = _BEFORE_OPTION(re.sub(r"\s*,\s*", ",", rest.strip()))
    options = {key.replace("-", "_"): each for key, _, each in (word.partition("=") for word in words)}
    for key in options.keys() - _OPTIONS:
        raise _unknown(key, _OPTIONS)
    host, prefix = _host(host), v.url_prefix(slash + path)
    if prefix.endswith("*"):
        raise ValueError("a prefix is no pattern: /api takes all that is under it.")
    health = _health(options["health"], host) if "health" in options else ""
    target = _target(to, options.get("weights"))._replace(
        ca=options.get("ca", ""), server_name=options.get("server_name", ""), health=health
    )
    for key in options.keys() & {"health_interval", "health_timeout"}:
        if not health:
            raise ValueError(f"{key} needs health, the path to check.")
        times: dict[str, Any] = {key: v.positive_duration(options[key])}
        target = target._replace(**times)
    if (target.ca or target.server_name) and not target.tls:
        raise ValueError("ca and server_name are for https:// backends.")
    if target.server_name and (target.server_name[0] == "*" or not _IS_HOST(target.server_name.lower())):
        raise ValueError("server_name is the name on the backends' certificates, such as api.internal.")
    return Route(host, prefix, "strip" in options and _strips(options["strip"], prefix), target)


def _unknown(key: str, known: tuple[str, ...]) -> ValueError:
    if "verify" in key or "insecure" in key:
        return ValueError("an https:// backend is always verified. Name its issuer's certificate with 'ca'.")
    return ValueError(f"a route has {', '.join(known)}, but no '{key}'.{v.suggestion(key, known)}")


def _host(word: str) -> str:
    try:
        host = word.rstrip(".").encode("idna").decode().lower()
    except UnicodeError:
        host = word
    if host not in ("", "*") and not _IS_HOST(host):
        raise ValueError(
            f"{word!r} is not a host such as example.com or *.example.com, with no scheme or port."
        )
    return "" if host == "*" else host


def _strips(word: str, prefix: str) -> bool:
    try:
        return word.rstrip("/") in ("", prefix) or v.switch(word)
    except ValueError:
        raise ValueError("strip is true or false: it takes off the route's whole prefix.") from None


def _health(word: str, host: str) -> str:
    try:
        url = v.url(word)
    except ValueError as error:
        raise ValueError(f"for health, {error}") from None
    return f"http://{host}{url}" if url[0] == "/" and host and host[0] != "*" else url


def _target(to: str, weights: str | None) -> Target:
    """An address that is listed twice has both weights, and one whose weight is 0 is left out."""
    if ":" not in to:
        if not is_service_name(to):
            raise ValueError(f"Give a service or HOST:PORT. {NAME_RULE}")
        if weights is not None:
            raise ValueError("weights go with a list of addresses, and not with a service.")
        return Target(to)
    listed = to.split(",")
    secure = {each.lower().startswith("https:/") for each in listed}
    if len(secure) > 1:
        raise ValueError("either all of a route's backends are https://, or none is.")
    try:
        shares = [1] * len(listed) if weights is None else [*map(_weight, weights.split(","))]
    except ValueError:
        shares = []
    if len(shares) != len(listed) or not any(shares):
        raise ValueError(
            f"weights needs {len(listed)} whole numbers up to 1000, one for each backend, not all 0."
        )
    totals: Counter[str] = Counter()
    for each, share in zip(listed, shares, strict=True):
        totals[_address(each)] += share
    return Target(",".join(+totals), tuple((+totals).values()), tls=True in secure)


def _address(word: str) -> str:
    if not (url := _URL(word)):
        return backend_address(word)
    scheme, address, path = url.groups()
    if path not in ("", "/"):
        raise ValueError(f"a backend has no path, as {word} does. To take off the route's prefix, add strip.")
    if not re.search(r":\d+$", address):
        address += ":443" if scheme.lower() == "https" else ":80"
    return backend_address(address)


def from_tables(table: dict[str, Any]) -> list[str]:
    """One route's table, or a table whose keys are `[HOST]/PREFIX`."""
    if not any("/" in key or "." in key for key in table):
        return _spell(table)
    return [
        spelled
        for where, rest in table.items()
        for spelled in _spell(rest if isinstance(rest, dict) else {"to": rest}, prefix=where)
    ]


def _spell(table: dict[str, Any], **fields: Any) -> list[str]:
    for spelling, value in _flattened(table):
        key = _SYNONYMS.get(name := spelling.replace("-", "_"), name)
        if key not in _KEYS:
            raise _unknown(spelling, _KEYS)
        if key in fields:
            raise ValueError(f"a route's {key} is given twice, once as '{spelling}'.")
        fields[key] = value
    hosts, prefix, to = fields.pop("host", ""), v.text(fields.pop("prefix", "/")), fields.pop("to", None)
    if not to or hosts == []:
        raise ValueError(
            'a route needs a service or backends, as in to = ["10.0.0.5:8000"], and no empty list.'
        )
    if hosts and not prefix.startswith("/"):
        raise ValueError("a route's prefix begins with a slash.")
    if isinstance(to, dict):  # {"a:1" = 3}
        fields["weights"], to = [*to.values()], [*to]
    elif isinstance(to, list) and all(isinstance(each, dict) for each in to):
        if any("address" not in each or each.keys() - {"address", "weight"} for each in to):
            raise ValueError('a backend\'s table is as in {address = "10.0.0.5:8000", weight = 3}.')
        fields.setdefault("weights", [each.get("weight", 1) for each in to])
        to = [each["address"] for each in to]
    if isinstance(weights := fields.get("weights"), dict):
        listed = [each.strip() for each in _joined("to", to).split(",")]
        for stranger in weights.keys() - listed:
            raise ValueError(f"weights names {stranger}, which is not among the route's backends.")
        fields["weights"] = [weights.get(each, 1) for each in listed]
    options = "".join(f" {key}={_joined(key, value)}" for key, value in fields.items() if value is not False)
    return [f"{host}{prefix}={_joined('to', to)}{options}" for host in _joined("host", hosts).split(",")]


def _flattened(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """`health = {path = …, interval = …}` stands for `health` and `health_interval`."""
    for key, value in table.items():
        if key.startswith("health") and isinstance(value, dict):
            yield from ((f"health_{part}", each) for part, each in value.items())
        else:
            yield key, value


def _joined(key: str, value: object) -> str:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str | int | float) and ";" not in str(each) for each in items):
        raise ValueError(f"a route's {key} is text, a number or a list of them, with no table or semicolon.")
    return ",".join(str(each).strip() for each in items)
