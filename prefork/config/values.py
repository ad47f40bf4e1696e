"""How values are spelled. Each reader takes text or a TOML value, and raises ValueError saying what it wants."""

import difflib
import ipaddress
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: 1024**power for power, letter in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
}
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def suggestion(word: str, known: Iterable[str], form: str = "{}", cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    near = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f" Did you mean '{form.format(near[0])}'?" if near else ""


def text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("expected a single piece of text.")
    return str(value).strip()


def switch(value: object) -> bool:
    try:
        return _SWITCH[str(value).strip().lower()]
    except KeyError:
        raise ValueError("expected true or false.") from None


def choice(*options: str, synonyms: Mapping[str, str] = {}) -> Callable[[object], str]:
    def read(value: object) -> str:
        word = str(value).strip().lower()
        word = synonyms.get(word, word)
        if word not in options:
            raise ValueError(f"expected one of {', '.join(options)}.{suggestion(word, options)}")
        return word

    return read


_LEVELS = {
    "10": "debug",
    "20": "info",
    "30": "warning",
    "40": "error",
    "50": "critical",
}  # as `logging` has them
log_level = choice(*_LEVELS.values(), synonyms=_LEVELS | {"trace": "debug", "warn": "warning"})


def count(low: int, high: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        word = str(value).strip().lower()
        if word == "off" and low == 0:
            return 0
        if not (word.isdecimal() and low <= int(word) <= high):
            raise ValueError(f"expected a whole number from {low} to {high}.")
        return int(word)

    return read


MAX_WORKERS = 1024


def workers(value: object) -> int | None:
    """A number of processes; None stands for one per usable CPU."""
    if str(value).strip().lower() == "auto":
        return None
    try:
        return count(1, MAX_WORKERS)(value)
    except ValueError:
        raise ValueError(f"expected 'auto' or a whole number from 1 to {MAX_WORKERS}.") from None


def surge(value: object) -> int | None:
    """A number of extra processes; None leaves it to the memory that is free."""
    return None if str(value).strip().lower() == "auto" else count(0, MAX_WORKERS)(value)


def _quantity(value: object, units: Mapping[str, float], wanted: str) -> float:
    word = str(value).strip().lower()
    if word == "off":
        return 0
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z]*)", word)
    if not match or match[2] not in units:
        raise ValueError(f"expected {wanted}.")
    return float(match[1]) * units[match[2]]


def duration(value: object) -> float:
    return _quantity(value, _SECONDS, "a duration such as 30, 30s, 500ms or 5m")


def positive_duration(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError("expected a duration above zero, such as 30s.")
    return seconds


def size(value: object) -> int:
    return math.ceil(_quantity(value, _BYTES, "a size such as 65536, 512M or 1G"))


def memory(value: object) -> int:
    if 0 < (limit := size(value)) < _BYTES["m"]:
        raise ValueError("no worker is that small. A bare number counts bytes; write megabytes as 512M.")
    return limit


def address(value: object) -> str:
    """An address to listen on, as `HOST:PORT`, `[HOST]:PORT`, `unix:PATH` or `fd:N`."""
    word = text(value).removeprefix("tcp://")
    if re.fullmatch(r"unix:.+", word):
        return word
    if match := re.fullmatch(r"fd:(?://)?(\d{1,7})", word):
        return f"fd:{match[1]}"
    match = re.fullmatch(r"(?:(\[[\w:.%]+\]|[\w.-]*)(:))?(\d{1,5})", word)
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, [::1]:PORT, unix:PATH or fd:N, with a port up to 65535.")
    return f"{match[1] or ('0.0.0.0' if match[2] else '127.0.0.1')}:{int(match[3])}"


def host(value: object) -> str:
    """A name or an IP address, as it stands before the port in an `address`."""
    word = text(value)
    if re.fullmatch(r"\[?(?:[\w.]*:){2,}[\w.%]*\]?", word):
        return f"[{word.strip('[]')}]"
    if not re.fullmatch(r"[\w.-]*", word):
        raise ValueError("expected a name or an IP address with no port, such as localhost, 0.0.0.0 or ::1.")
    return word or "0.0.0.0"


def file_mode(value: object) -> int:
    """Octal digits. TOML and Python turn 0o660 into 432, which as digits would shut out the owner."""
    if isinstance(value, int) and 0o600 <= value <= 0o777:
        return value
    if not (match := re.fullmatch(r"(?:0o?)?([0-7]{3})", text(value))):
        raise ValueError("expected three octal digits, such as 660.")
    return int(match[1], 8)


def network(value: object) -> str:
    word = text(value)
    if word in ("*", "unix", "none"):
        return word
    try:
        return str(ipaddress.ip_network(word, strict=False))
    except ValueError:
        raise ValueError(
            "expected an address, a network such as 10.0.0.0/8, 'unix', '*' or 'none'."
        ) from None


def header_field(value: object) -> str:
    word = text(value)
    if not re.fullmatch(r"(?:request:|response:)?[\w!#$%&'*+.^`|~-]+", word, re.ASCII):
        raise ValueError("expected a header's name, such as X-Request-Id or response:Content-Type.")
    return word


def url_prefix(value: object) -> str:
    """A path with no slash at its end, so the root is the empty string."""
    word = text(value)
    if word and not re.fullmatch(r"/[^\s?#]*", word):
        raise ValueError("expected a path that starts with a slash, such as /api.")
    return word.rstrip("/")


def url(value: object) -> str:
    word = text(value)
    if not re.fullmatch(r"(?:/|http://)[!-~]*", word):
        raise ValueError("expected a path such as /health, or http://HOST/PATH to choose the Host header.")
    return word


def mount(example: str) -> Callable[[object], str]:
    """`/PREFIX=TARGET`, with the prefix as `url_prefix` leaves it."""

    def read(value: object) -> str:
        prefix, _, target = text(value).partition("=")
        if not (prefix.startswith("/") and target.strip()):
            raise ValueError(f"expected the form {example}.")
        return f"{url_prefix(prefix)}={target.strip()}"

    return read
