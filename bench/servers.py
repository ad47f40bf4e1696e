"""How each server is started. Every peer gets the fastest settings that its options offer.

A `Launch` says what is wanted in neutral words, and one function for each server turns it into flags.
"""

import http.client
import importlib.util
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization as pem

from bench.processes import ALL_CPUS, SERVER_CPU, Tree, free_port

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
    unix: bool = False
    access_log: bool = False
    preload: bool = False
    websocket: bool = False
    static: Path | None = None
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Place:
    """Where one server listens and keeps its files."""

    port: int
    directory: Path

    @property
    def socket(self) -> str:
        return str(self.directory / "http.sock")

    @property
    def control(self) -> str:
        return str(self.directory / "control.sock")

    @property
    def certificate(self) -> str:
        return str(self.directory / "certificate.pem")

    @property
    def key(self) -> str:
        return str(self.directory / "key.pem")

    def bind(self, launch: Launch) -> str:
        return f"unix:{self.socket}" if launch.unix else f"{HOST}:{self.port}"

    def host_and_port(self, launch: Launch) -> list[str]:
        return ["--uds", self.socket] if launch.unix else ["--host", HOST, "--port", str(self.port)]


def script(name: str) -> str:
    """A command of the environment that is running the benchmark."""
    return str(Path(sys.executable).with_name(name))


def _when(wanted: object, *flags: str) -> tuple[str, ...]:
    return flags if wanted else ()


def _prefork(launch: Launch, place: Place) -> list[str]:
    return [
        *(script("prefork"), "serve", launch.app, "--bind", place.bind(launch)),
        *("--workers", str(launch.workers), "--threads", str(launch.threads), "--control", place.control),
        *("--max-queue", MAX_CONNECTIONS),
        *_when(launch.tls, "--certfile", place.certificate, "--keyfile", place.key),
        *_when(launch.access_log, "--access-log"),
        *_when(launch.preload, "--preload"),
        *_when(launch.static, "--static", f"/static={launch.static}"),
    ]


def _gunicorn(launch: Launch, place: Place, worker_class: str = "sync") -> list[str]:
    return [
        *(script("gunicorn"), launch.app, "--bind", place.bind(launch), "--worker-class", worker_class),
        *("--workers", str(launch.workers), "--threads", str(launch.threads), "--no-control-socket"),
        *("--backlog", BACKLOG, "--worker-connections", MAX_CONNECTIONS, "--keep-alive", KEEP_ALIVE),
        *("--worker-tmp-dir", "/dev/shm", "--asgi-loop", "uvloop", "--asgi-lifespan", "off"),
        *_when(launch.tls, "--certfile", place.certificate, "--keyfile", place.key),
        *_when(launch.access_log, "--access-logfile", "-"),
        *_when(launch.preload, "--preload"),
    ]


def _uvicorn(launch: Launch, place: Place) -> list[str]:
    return [
        *(script("uvicorn"), launch.app, *place.host_and_port(launch), "--workers", str(launch.workers)),
        *("--loop", "uvloop", "--http", "httptools", "--no-proxy-headers", "--no-server-header"),
        *("--ws", "websockets-sansio" if launch.websocket else "none", "--lifespan", "off"),
        *("--backlog", BACKLOG, "--timeout-keep-alive", KEEP_ALIVE),
        *("--interface", "wsgi" if launch.interface == "wsgi" else "asgi3"),
        "--access-log" if launch.access_log else "--no-access-log",
        *_when(launch.tls, "--ssl-certfile", place.certificate, "--ssl-keyfile", place.key),
    ]


def _granian(launch: Launch, place: Place) -> list[str]:
    interface = "asginl" if launch.interface == "asgi" else launch.interface
    return [
        *(script("granian"), launch.app, *place.host_and_port(launch), "--workers", str(launch.workers)),
        *("--interface", interface, "--http", "1", "--ws" if launch.websocket else "--no-ws"),
        *(("--blocking-threads", str(launch.threads)) if interface == "wsgi" else ("--loop", "uvloop")),
        *("--backlog", BACKLOG, "--backpressure", MAX_CONNECTIONS, "--respawn-failed-workers"),
        *_when(launch.tls, "--ssl-certificate", place.certificate, "--ssl-keyfile", place.key),
        *_when(launch.access_log, "--access-log"),
        *_when(launch.static, "--static-path-mount", str(launch.static)),
    ]


def _bjoern(launch: Launch, place: Place) -> list[str]:
    return [sys.executable, "-m", "bench.apps.on_bjoern", launch.app, place.bind(launch)]


COMMANDS: dict[str, Callable[[Launch, Place], list[str]]] = {
    "prefork": _prefork,
    "gunicorn": _gunicorn,
    "gunicorn gthread": lambda launch, place: _gunicorn(launch, place, "gthread"),
    "gunicorn asgi": lambda launch, place: _gunicorn(launch, place, "asgi"),
    "uvicorn": _uvicorn,
    "granian": _granian,
    "bjoern": _bjoern,
}


def available(launch: Launch) -> bool:
    """bjoern needs a compiler to install, and is one process and one thread with no TLS or access log."""
    if launch.server != "bjoern":
        return True
    plain = launch.workers == launch.threads == 1 and not (launch.tls or launch.access_log)
    return plain and importlib.util.find_spec("bjoern") is not None


def unpinned(server: str, app: str, interface: str = "wsgi", workers: int = 2) -> Launch:
    return Launch(server, app, interface, workers, cpus=ALL_CPUS)


class Server(Tree):
    """A launched server. It may not be listening yet: see `wait_ready`."""

    def __init__(self, launch: Launch, env: Mapping[str, str] | None = None) -> None:
        self.launch = launch
        self._directory = tempfile.TemporaryDirectory(prefix="bench-")
        self.place = Place(free_port(), Path(self._directory.name))
        self.port = self.place.port
        self.url = f"{'https' if launch.tls else 'http'}://{HOST}:{self.port}"
        self.tls = self._issue_certificate() if launch.tls else None
        command = [*COMMANDS[launch.server](launch, self.place), *launch.flags]
        super().__init__(command, cpus=launch.cpus, env=env)

    def _issue_certificate(self) -> ssl.SSLContext:
        authority = trustme.CA()
        leaf = authority.issue_cert(HOST)
        leaf.cert_chain_pems[0].write_to_path(self.place.certificate)
        # granian reads PKCS #8 keys only.
        key = pem.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        Path(self.place.key).write_bytes(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        )
        return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    def stop(self) -> None:
        super().stop()
        self._directory.cleanup()

    def connect(self, timeout: float = 30) -> socket.socket:
        with ExitStack() as on_error:
            sock = on_error.enter_context(
                socket.socket(socket.AF_UNIX if self.launch.unix else socket.AF_INET)
            )
            sock.settimeout(timeout)
            sock.connect(self.place.socket if self.launch.unix else (HOST, self.port))
            on_error.pop_all()
        return self.tls.wrap_socket(sock, server_hostname=HOST) if self.tls else sock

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
                status, _ = self.fetch(request())
            except (OSError, http.client.HTTPException):
                return False
            if status == 500:
                raise self.fault("run the app")
            return status < 500

        self.wait_until(answers, "answer")

    def wait_ready(self) -> None:
        """The first answer shows that one worker is up; the rest are when the tree goes quiet."""
        self.wait_answering()
        self.settle(0.01 if self.launch.workers == 1 else 0.15)


def request(path: str = "/", headers: Mapping[str, str] | None = None, body: bytes | None = None) -> bytes:
    """The bytes of a GET, or of a POST if there is a body."""
    fields = {"Host": "localhost", **(headers or {})}
    if body is not None:
        fields["Content-Length"] = str(len(body))
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", *map(": ".join, fields.items()), "", ""]
    return "\r\n".join(lines).encode() + (body or b"")


def exchange(sock: socket.socket, request: bytes) -> tuple[int, bytes]:
    sock.sendall(request)
    with closing(http.client.HTTPResponse(sock)) as response:
        response.begin()
        return response.status, response.read()


@contextmanager
def serving(launches: Mapping[str, Launch]) -> Iterator[dict[str, Server]]:
    """Start the servers together, leaving out any that is not available, and wait for them all."""
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(Server(launch))
            for name, launch in launches.items()
            if available(launch)
        }
        for server in servers.values():
            server.wait_ready()
        yield servers
