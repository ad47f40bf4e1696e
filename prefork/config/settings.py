"""Every setting, declared once. Flags, environment variables, TOML keys and the docs all derive from here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from prefork.config import job_pools, routes
from prefork.config import values as v

ALL = ("serve", "work", "proxy")
HTTP = ("serve", "proxy")
APPS = ("serve", "work")
SERVE = ("serve",)
PROXY = ("proxy",)


@dataclass(frozen=True)
class Declaration:
    """All that is known of one setting besides its name: how it is read, shown in --help, and reloaded."""

    default: str | None  # as a user would type it
    read: Callable[[object], Any]
    metavar: str  # empty for a switch
    help: str
    commands: tuple[str, ...] = ALL
    short: str = ""
    separator: str = ""  # makes it repeatable, and divides the items in an environment variable
    fixed: bool = False  # a reload cannot change it
    tables: Callable[[dict[str, Any]], list[str]] | None = (
        None  # spells the items that a file gives as tables
    )

    def convert(self, value: object) -> Any:
        if not self.separator:
            return None if value is None else self.read(value)
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        if spell := self.tables:
            items = [each for item in items for each in (spell(item) if isinstance(item, dict) else [item])]
        pieces = (piece for item in items for piece in v.text(item).split(self.separator))
        return tuple(self.read(piece) for piece in pieces if piece.strip())


def _setting(*facts: Any, **more: Any) -> Any:
    declaration = Declaration(*facts, **more)
    return field(default=declaration.convert(declaration.default), metadata={"declaration": declaration})


# fmt: off
@dataclass(frozen=True)
class Settings:
    app: str | None = _setting(None, v.text, "MODULE:NAME", "What to run, if the command line does not say.", ())
    config: str | None = _setting(
        None, v.text, "FILE", "The settings file, in place of prefork.toml or pyproject.toml.", short="-c", fixed=True)
    chdir: str | None = _setting(
        None, v.text, "DIR", "Run from this directory. If it is a symlink, each reload follows it anew.", fixed=True)
    env_file: str | None = _setting(
        None, v.text, "FILE", "Variables for the app, as NAME=value lines. Each reload reads it again.")
    interface: str = _setting(
        "auto", v.choice("auto", "handler", "async-handler", "wsgi", "asgi", synonyms={"asgi3": "asgi"}), "KIND",
        "The kind of app: auto, handler, async-handler, wsgi or asgi.", SERVE)
    workers: int | None = _setting(
        "auto", v.workers, "N", "Worker processes; auto is one for each usable CPU.", short="-w")
    lifespan: str = _setting(
        "auto", v.choice("auto", "on", "off"), "WHEN",
        "Run an ASGI app's lifespan: auto if the app knows the protocol, on to insist, or off.", SERVE)
    threads: int = _setting(
        "1", v.count(1, 256), "N",
        "Threads in each worker, for synchronous apps that wait on I/O; under work, jobs at once.", APPS)
    preload: bool = _setting(
        "off", v.switch, "", "Import the app once and fork workers from it, so that they share memory.", APPS)
    preload_allow: tuple[str, ...] = _setting(
        None, v.text, "NAME", "Accept this thread, socket or file, which the import leaves behind.",
        APPS, separator=",")
    hooks: str | None = _setting(
        None, v.text, "MODULE", "Call this module's on_worker_start, on_worker_stop and on_worker_exit.", APPS)
    reload: bool = _setting(
        "off", v.switch, "", "For developing: reload when source files change, with one worker and no timeout.",
        APPS, fixed=True)
    reload_dir: tuple[str, ...] = _setting(
        None, v.text, "DIR", "Watch this directory, in place of the app's.", APPS, separator=",", fixed=True)
    reload_include: tuple[str, ...] = _setting(
        None, v.text, "PATTERN", "Also watch this file, or those that match, such as *.html.",
        APPS, separator=",", fixed=True)
    reload_exclude: tuple[str, ...] = _setting(
        None, v.text, "PATTERN", "Do not watch the files or directories that match.", APPS, separator=",", fixed=True)
    reload_check: str | None = _setting(
        None, v.url, "/PATH", "Each worker of a new release must answer this with 2xx before it gets traffic.", SERVE)

    bind: tuple[str, ...] = _setting(
        "127.0.0.1:8000", v.address, "ADDRESS", "HOST:PORT, [::1]:PORT, unix:PATH or fd:N; port 0 picks one.",
        HTTP, short="-b", separator=",", fixed=True)
    host: str | None = _setting(None, v.host, "HOST", "The host of --bind, by itself.", HTTP, fixed=True)
    port: int | None = _setting(None, v.count(0, 65535), "PORT", "The port of --bind, by itself.", HTTP, fixed=True)
    socket_mode: int = _setting(
        "666", v.file_mode, "MODE", "The permissions of a unix: socket, which belongs to --user and --group.",
        fixed=True)
    certfile: tuple[str, ...] = _setting(
        None, v.text, "FILE", "Serve TLS with this PEM certificate chain. Of several, the client's name chooses.",
        HTTP, separator=";")
    keyfile: tuple[str, ...] = _setting(
        None, v.text, "FILE", "Its private key, if that is in a file of its own.", HTTP, separator=";")
    client_ca: str | None = _setting(
        None, v.text, "FILE", "Ask clients for a certificate from one of these PEM authorities.", HTTP)
    client_cert: str = _setting(
        "required", v.choice("optional", "required"), "WHEN", "With --client-ca: optional or required.", HTTP)
    http_bind: tuple[str, ...] = _setting(
        None, v.address, "ADDRESS", "Beside TLS, take plain HTTP here and redirect it, except for ACME's challenges.",
        HTTP, separator=",", fixed=True)
    front_workers: int | None = _setting(
        "auto", v.workers, "N", "Processes in which TLS and HTTP/2 end; auto is one for every four CPUs.", HTTP)
    h2c: bool = _setting(
        "off", v.switch, "", "Also speak HTTP/2 without TLS, to clients that begin with it.", HTTP, fixed=True)
    proxy_protocol: bool = _setting(
        "off", v.switch, "", "Take the client's address from a PROXY header, if a --trusted-proxy sends one.",
        HTTP, fixed=True)
    trusted_proxy: tuple[str, ...] = _setting(
        "127.0.0.0/8,::1,unix", v.network, "CIDR",
        "Believe X-Forwarded-For and X-Forwarded-Proto from here: a network, unix, * or none. "
        "The proxy believes none by default.", HTTP, separator=",")
    root_path: str = _setting("", v.url_prefix, "/PATH", "The prefix that a proxy in front strips from URLs.", SERVE)
    allow_header: tuple[str, ...] = _setting(
        None, v.text, "NAME", "Show this header to a WSGI app although its name has an underscore.",
        SERVE, separator=",")
    static: tuple[str, ...] = _setting(
        None, v.mount("/static=DIR"), "/URL=DIR", "Serve the files in DIR under /URL.", HTTP, separator=";")
    static_max_age: float = _setting(
        "0", v.duration, "TIME", "How long clients may use a static file without asking whether it has changed.", HTTP)
    static_immutable: tuple[str, ...] = _setting(
        None, v.text, "PATTERN", "Static files whose URLs match, such as /assets/*, never change.",
        HTTP, separator=",")
    compress: bool = _setting(
        "off", v.switch, "", "Compress text, JSON and the like, with zstd, brotli or gzip.", HTTP, fixed=True)

    timeout: float = _setting(
        "30s", v.duration, "TIME",
        "Longest that a synchronous call may run without output, or an event loop stay blocked; 0 for no limit.",
        HTTP, short="-t")
    graceful_timeout: float = _setting("30s", v.duration, "TIME", "Longest that a worker may take to drain.")
    boot_timeout: float = _setting("60s", v.positive_duration, "TIME", "Longest that a worker may take to start.")
    keep_alive: float = _setting(
        "75s", v.duration, "TIME", "Longest that a connection may sit idle; 0 closes each after one request.", HTTP)
    client_timeout: float = _setting(
        "30s", v.positive_duration, "TIME",
        "Longest that a request head may take, or a body stay under 500 bytes a second either way.", HTTP)
    drain_delay: float = _setting(
        "0", v.duration, "TIME", "On stop, go on serving for this long while /readyz fails.", HTTP)

    max_body: int = _setting("1G", v.size, "SIZE", "Larger request bodies get 413; 0 for no limit.", HTTP)
    max_spill: int = _setting(
        "4G", v.size, "SIZE", "Cap on all workers' temporary files for large bodies; 0 forbids them.", HTTP)
    max_queue: int = _setting(
        "1024", v.count(1, 1_000_000), "N", "Requests that may wait for a worker; the excess gets 503.", HTTP)
    queue_timeout: float = _setting(
        "60s", v.duration, "TIME", "A request that has waited this long for a worker gets 503; 0 for no limit.", HTTP)
    max_requests: int = _setting(
        "off", v.count(0, 10**15), "N", "Recycle a worker after this many requests or jobs.")
    max_memory: int = _setting("off", v.memory, "SIZE", "Recycle a worker whose private memory passes this.")
    max_age: float = _setting("off", v.duration, "TIME", "Recycle a worker that has run this long.")
    max_surge: int | None = _setting(
        "auto", v.surge, "N", "Most workers beyond a pool's size at any time; auto is as many as memory has room for.")

    ws_max_size: int = _setting("16M", v.size, "SIZE", "Largest WebSocket message; 0 for no limit.", SERVE)
    ws_ping_interval: float = _setting(
        "20s", v.duration, "TIME",
        "Ping a quiet WebSocket after this long, and drop it after as long again; 0 for no pings.", SERVE)
    ws_compression: bool = _setting("on", v.switch, "", "Accept permessage-deflate on WebSockets.", SERVE)

    jobs: str | None = _setting(None, v.text, "MODULE:NAME", "Also run this queue's jobs.", SERVE, fixed=True)
    job_workers: int | None = _setting("auto", v.workers, "N", "Processes that run jobs.", SERVE)
    job_threads: int = _setting("1", job_pools.threads, "N", "Jobs that each of them runs at once.", SERVE)
    tasks: tuple[str, ...] = _setting(
        None, v.text, "PATTERN", "Take only the tasks that match, such as send_*.", APPS, separator=",")
    job_pool: tuple[str, ...] = _setting(
        None, job_pools.read, "POOL", "More job workers for some tasks, as 'mail=send_* workers=2 threads=50'.",
        APPS, separator=";", tables=job_pools.from_tables)
    jobs_path: str | None = _setting(
        None, v.url_prefix, "/PATH", "Answer for each job's state, events and cancellation under this path.", SERVE)

    register: str | None = _setting(
        None, v.text, "NAME", "Announce this server to the registry under NAME.", SERVE, fixed=True)
    registry: str | None = _setting(
        None, v.text, "WHERE", "A directory, or consul://HOST:PORT; by default a private directory.", HTTP, fixed=True)
    advertise: str | None = _setting(
        None, v.text, "HOST[:PORT]", "The address to announce, if not the bound one.", SERVE, fixed=True)
    route: tuple[str, ...] = _setting(
        None, routes.read, "[HOST]/PREFIX=TO",
        "Send paths under /PREFIX to a service, or to a list of addresses. HOST may begin with *.",
        PROXY, separator=";", tables=routes.from_tables)
    balance: str = _setting(
        "least-busy", v.choice("least-busy", "round-robin"), "HOW", "least-busy or round-robin.", PROXY)
    sticky: str | None = _setting(
        None, v.choice("client", "cookie"), "BY", "Keep each visitor to one worker or backend: client or cookie.",
        HTTP, fixed=True)
    backend_timeout: float = _setting(
        "60s", v.positive_duration, "TIME",
        "Longest that a backend may stay silent before its answer, or within one of declared length.", PROXY)

    control: str | None = _setting(
        None, v.text, "PATH", "The control socket; by default a private one, found from the directory.", fixed=True)
    admin: str | None = _setting(
        None, v.address, "HOST:PORT", "Serve /healthz, /readyz, /metrics and the dashboard here.", fixed=True)
    admin_token: str | None = _setting(
        None, v.text, "TOKEN", "The dashboard's password, needed on an address that is not loopback.")
    access_log: bool = _setting("off", v.switch, "", "Log each request.", HTTP)
    access_log_field: tuple[str, ...] = _setting(
        None, v.header_field, "NAME",
        "Log each request with this header of it or its response. request:NAME or response:NAME chooses a side.",
        HTTP, separator=",")
    log_format: str = _setting("text", v.choice("text", "json"), "FORMAT", "text or json.", fixed=True)
    log_level: str = _setting(
        "info", v.log_level, "LEVEL", "debug, info, warning, error or critical.", fixed=True)
    pid: str | None = _setting(None, v.text, "FILE", "Write the master's pid here.", short="-p", fixed=True)
    user: str | None = _setting(None, v.text, "NAME", "Run workers as this user.", short="-u", fixed=True)
    group: str | None = _setting(None, v.text, "NAME", "Run workers in this group.", short="-g", fixed=True)
# fmt: on

    @classmethod
    def from_message(cls, values: dict[str, Any]) -> "Settings":
        """From JSON, which has no tuples, and from a master that may be of another version."""
        known: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**{name: value for name, value in known.items() if name in DECLARATIONS})

    def behind_front(self) -> "Settings":
        """For the workers' side of a front's socket pairs. The front closes idle ones, as only it can do safely.

        It also judges who is too slow: a worker sees a slow reader's progress only in steps, which are far apart.
        """
        return replace(self, keep_alive=3600.0, client_timeout=math.inf)


DECLARATIONS: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Settings)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return "PREFORK_" + name.upper()
