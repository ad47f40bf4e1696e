"""How each server is started. Every peer gets the fastest settings that its options offer.

A `Launch` says what is wanted in neutral words, and one function for each server turns it into flags.
"""

import http.client
import shlex
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization as pem

from bench import nginx
from bench.processes import SERVER_CPU, Tree, free_port
from bench.rounds import excusing

HOST = "127.0.0.1"
BACKLOG = "4096"
MAX_CONNECTIONS = "20000"
KEEP_ALIVE = "75"


@dataclass(frozen=True)
class Launch:
    server: str
    app: str
    interface: str = "wsgi"
    workers: int = 1
    threads: int = 1
    cpus: tuple[int, ...] = SERVER_CPU
    tls: bool = False
    http2: bool = False
    """Needs `tls`."""
    default_limits: bool = False
    """Leave the limits on queues and connections alone. Otherwise they are raised out of the way."""
    access_log: bool = False
    preload: bool = False
    websocket: bool = False
    static: Path | None = None
    flags: tuple[str, ...] = ()
    under: tuple[str, ...] = ()
    """A command that runs the server's, such as `prlimit`."""


@dataclass(frozen=True)
class Endpoint:
    """How a client reaches a server on loopback."""

    port: int
    authority: str | None = None
    """For TLS, the certificate to trust."""
    http2: bool = False

    @cached_property
    def context(self) -> ssl.SSLContext | None:
        if self.authority is None:
            return None
        context = ssl.create_default_context(cadata=self.authority)
        context.set_alpn_protocols(["h2" if self.http2 else "http/1.1"])
        return context


@dataclass(frozen=True)
class Place:
    """Where one server listens and keeps its files."""

    port: int
    directory: Path

    @property
    def control(self) -> str:
        return str(self.directory / "control.sock")

    @property
    def certificate(self) -> str:
        return str(self.directory / "certificate.pem")

    @property
    def key(self) -> str:
        return str(self.directory / "key.pem")

    @property
    def bind(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def host_and_port(self) -> tuple[str, ...]:
        return "--host", HOST, "--port", str(self.port)


def script(name: str) -> str:
    """A command of the environment that is running the benchmark."""
    return str(Path(sys.executable).with_name(name))


def _when(wanted: object, *flags: str) -> tuple[str, ...]:
    return flags if wanted else ()


def _prefork(launch: Launch, place: Place) -> list[str]:
    return [
        *(script("prefork"), "serve", launch.app, "--bind", place.bind),
        *("--workers", str(launch.workers), "--threads", str(launch.threads), "--control", place.control),
        *_when(not launch.default_limits, "--max-queue", MAX_CONNECTIONS),
        *_when(launch.tls, "--certfile", place.certificate, "--keyfile", place.key),
        *_when(launch.access_log, "--access-log"),
        *_when(launch.preload, "--preload"),
        *_when(launch.static, "--static", f"/static={launch.static}"),
    ]


def _gunicorn(launch: Launch, place: Place, worker_class: str = "sync", bind: str = "") -> list[str]:
    return [
        *(script("gunicorn"), launch.app, "--bind", bind or place.bind, "--worker-class", worker_class),
        *("--workers", str(launch.workers), "--threads", str(launch.threads), "--no-control-socket"),
        *_when(not launch.default_limits, "--backlog", BACKLOG, "--worker-connections", MAX_CONNECTIONS),
        *("--keep-alive", KEEP_ALIVE),
        *("--worker-tmp-dir", "/dev/shm", "--asgi-loop", "uvloop", "--asgi-lifespan", "off"),
        *_when(launch.tls, "--certfile", place.certificate, "--keyfile", place.key),
        *_when(launch.access_log, "--access-logfile", "-"),
        *_when(launch.preload, "--preload"),
    ]


def _uvicorn(launch: Launch, place: Place, parser: str = "httptools") -> list[str]:
    return [
        *(script("uvicorn"), launch.app, *place.host_and_port, "--workers", str(launch.workers)),
        *("--loop", "uvloop", "--http", parser, "--forwarded-allow-ips", "*", "--no-server-header"),
        *("--ws", "websockets-sansio" if launch.websocket else "none", "--lifespan", "off"),
        *("--timeout-keep-alive", KEEP_ALIVE, *_when(not launch.default_limits, "--backlog", BACKLOG)),
        "--access-log" if launch.access_log else "--no-access-log",
        *_when(launch.tls, "--ssl-certfile", place.certificate, "--ssl-keyfile", place.key),
    ]


def _granian(launch: Launch, place: Place) -> list[str]:
    interface = "asginl" if launch.interface == "asgi" else launch.interface
    return [
        *("env", f"BENCH_APP={launch.app}", script("granian"), "bench.apps.on_granian:app"),
        *(*place.host_and_port, "--workers", str(launch.workers)),
        *(
            "--interface",
            interface,
            "--http",
            "auto" if launch.http2 else "1",
            "--ws" if launch.websocket else "--no-ws",
        ),
        *(("--blocking-threads", str(launch.threads)) if interface == "wsgi" else ("--loop", "uvloop")),
        *_when(not launch.default_limits, "--backlog", BACKLOG, "--backpressure", MAX_CONNECTIONS),
        "--respawn-failed-workers",
        *_when(launch.tls, "--ssl-certificate", place.certificate, "--ssl-keyfile", place.key),
        *_when(launch.access_log, "--access-log"),
        *_when(launch.static, "--static-path-mount", str(launch.static)),
    ]


def _h2corn(launch: Launch, place: Place) -> list[str]:
    return [
        *(script("h2corn"), launch.app, "--bind", place.bind, "--workers", str(launch.workers)),
        *("--loop", "uvloop", "--runtime-threads", "1", "--lifespan", "off", "--backlog", BACKLOG),
        *("--proxy-headers", "--forwarded-allow-ips", "*"),
        "--access-log" if launch.access_log else "--no-access-log",
        *_when(launch.tls, "--certfile", place.certificate, "--keyfile", place.key),
    ]


def _nginx_and_gunicorn(launch: Launch, place: Place) -> list[str]:
    inner = f"unix:{place.directory}/gunicorn.sock"
    listen = f"{place.bind} ssl {'http2' * launch.http2}"
    listen += f"; ssl_certificate {place.certificate}; ssl_certificate_key {place.key}"
    behind = _gunicorn(replace(launch, tls=False), place, bind=inner)
    front = nginx.relaying(place.directory, listen, [inner])
    return ["sh", "-c", f"{shlex.join(behind)} & exec {shlex.join(front)}"]


COMMANDS: dict[str, Callable[[Launch, Place], list[str]]] = {
    "prefork": _prefork,
    "gunicorn": _gunicorn,
    "gunicorn gthread": lambda launch, place: _gunicorn(launch, place, "gthread"),
    "gunicorn asgi": lambda launch, place: _gunicorn(launch, place, "asgi"),
    "uvicorn": _uvicorn,
    "uvicorn zttp": lambda launch, place: _uvicorn(launch, place, "zttp"),
    "granian": _granian,
    "h2corn": _h2corn,
    "nginx + gunicorn": _nginx_and_gunicorn,
}


class Server(Tree):
    """A launched server. It may not be listening yet: see `wait_ready`."""

    def __init__(
        self, launch: Launch, env: Mapping[str, str] | None = None, output: int | None = None
    ) -> None:
        self.launch = launch
        self._directory = tempfile.TemporaryDirectory(prefix="bench-")
        self.place = Place(free_port(), Path(self._directory.name))
        self.port = self.place.port
        self.url = f"{'https' if launch.tls else 'http'}://{HOST}:{self.port}"
        self.http1 = Endpoint(self.port, self._issue_certificate() if launch.tls else None)
        self.endpoint = replace(self.http1, http2=launch.http2)
        """In the protocol that is being measured."""
        command = [*launch.under, *COMMANDS[launch.server](launch, self.place), *launch.flags]
        super().__init__(command, cpus=launch.cpus, env=env, output=output)

    def _issue_certificate(self) -> str:
        authority = trustme.CA()
        leaf = authority.issue_cert(HOST)
        leaf.cert_chain_pems[0].write_to_path(self.place.certificate)
        # granian reads PKCS #8 keys only.
        key = pem.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        Path(self.place.key).write_bytes(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        )
        return authority.cert_pem.bytes().decode()

    def stop(self) -> None:
        super().stop()
        self._directory.cleanup()

    def connect(self, timeout: float = 30, http2: bool = False) -> socket.socket:
        sock = socket.create_connection((HOST, self.port), timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not (context := (self.endpoint if http2 else self.http1).context):
            return sock
        secure = context.wrap_socket(sock, server_hostname=HOST)
        if http2 and secure.selected_alpn_protocol() != "h2":
            secure.close()
            raise self.fault("offer HTTP/2")
        return secure

    def fetch(self, request: bytes, timeout: float = 30) -> tuple[int, bytes]:
        """Send one request on a new connection, and return the status and the body."""
        with self.connect(timeout) as sock:
            return exchange(sock, request)

    def order(self, *words: str) -> list[str]:
        """The command line that gives an order, such as `reload`, to this prefork."""
        return [script("prefork"), *words, "--control", self.place.control]

    def wait_answering(self) -> None:
        def answers() -> bool:
            try:
                status, _ = self.fetch(request("/items/1"))
            except (OSError, http.client.HTTPException):
                return False
            if status == 500:
                raise self.fault("run the app")
            return status < 500

        self.wait_until(answers, "answer")

    def wait_ready(self) -> None:
        """The first answer shows that one worker is up; the rest are when the tree goes quiet."""
        self.wait_answering()
        if self.launch.http2:
            self.connect(http2=True).close()
        self.settle(0.01 if self.launch.workers == 1 else 0.15)


def request(path: str = "/", headers: Mapping[str, str] | None = None, body: bytes | None = None) -> bytes:
    """The bytes of a GET, or of a POST if there is a body."""
    fields = {"Host": "localhost", **(headers or {})}
    if body is not None:
        fields["Content-Length"] = str(len(body))
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", *map(": ".join, fields.items()), "", ""]
    return "\r\n".join(lines).encode() + (body or b"")


def stalls(upload: str, download: str) -> list[bytes]:
    """What stalled clients send: nothing, half a head, half a body, and a request whose answer they ignore."""
    return [b"", request()[:20], request(upload, body=bytes(2000))[:-1000], request(download)]


def exchange(sock: socket.socket, request: bytes) -> tuple[int, bytes]:
    sock.sendall(request)
    with closing(http.client.HTTPResponse(sock)) as response:
        response.begin()
        return response.status, response.read()


@contextmanager
def serving(
    launches: Mapping[str, Launch], check: Callable[[Server], object] | None = None
) -> Iterator[dict[str, Server]]:
    """Start the servers together, and wait for them all. A peer that fails to start, or `check`, is left out."""
    with ExitStack() as stack:
        started, servers = {}, {}
        for name, launch in launches.items():
            with excusing(name):
                started[name] = stack.enter_context(Server(launch))
        for name, server in started.items():
            with excusing(name):
                server.wait_ready()
                if check:
                    check(server)
                servers[name] = server
        yield servers
