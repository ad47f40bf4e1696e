"""Picks a store by URL. A store's driver is imported only when that store is used."""

import os
import re

from prefork.jobs.errors import StoreUnfit
from prefork.jobs.stores.base import Store

DEFAULT_URL = "sqlite:///prefork-jobs.db"
INLINE_URL = "inline://"
_SQLITE = "sqlite:///"
_REDIS = ("redis://", "rediss://", "unix://")
_CREDENTIALS = re.compile(r"(?s)^(?:(?![?&]\w*password=).)*@")


def given_url(url: str | None) -> str:
    return url or os.environ.get("PREFORK_JOBS_URL") or DEFAULT_URL


def resolve_url(url: str | None) -> str:
    """The URL to use, with a file's path resolved: its side files are beside it, and chdir cannot move it."""
    url = given_url(url)
    url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
    if url == _SQLITE + ":memory:":
        raise StoreUnfit(f"Workers cannot share a database in memory. For tests, use '{INLINE_URL}'.")
    if url.startswith(_SQLITE) and url != _SQLITE:
        path = os.path.realpath(url.removeprefix(_SQLITE))
        try:
            path.encode()
        except UnicodeEncodeError:
            raise StoreUnfit(f"SQLite needs a path in UTF-8, not {path!a}. Set PREFORK_JOBS_URL.") from None
        return _SQLITE + path
    if url.startswith(_REDIS) or url == INLINE_URL:
        return url
    raise StoreUnfit(
        f"'{without_password(url)}' is not a job store's URL. Use sqlite:///relative.db, "
        "sqlite:////absolute.db or redis://HOST:PORT/DB."
    )


def without_password(url: str) -> str:
    if url.startswith(_SQLITE):
        return url
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    address, _, query = _CREDENTIALS.sub("", rest).partition("?")
    which = "&".join(pair for pair in query.split("&") if pair.startswith(("name=", "db=", "node=")))
    return scheme + slashes + address + (which and f"?{which}")


def sqlite_path(url: str) -> str | None:
    return url.removeprefix(_SQLITE) if url.startswith(_SQLITE) else None


def open_store(url: str) -> Store:
    """`url` comes from `resolve_url`. The store connects when it is first used."""
    if not url.startswith(_REDIS):
        from prefork.jobs.stores.sqlite.store import SqliteStore

        return SqliteStore(sqlite_path(url))
    try:
        from prefork.jobs.stores.redis.store import RedisStore
    except ModuleNotFoundError as error:
        raise StoreUnfit("Jobs on Redis need its client. Run: pip install 'prefork[redis]'") from error
    return RedisStore(url, without_password(url))
