"""Listening sockets, from the addresses that users type."""

import errno
import os
import socket
import stat
from dataclasses import dataclass
from typing import NamedTuple

from prefork.errors import PreforkError
from prefork.process import system

_BACKLOG = 65535  # the kernel lowers this to its own maximum


@dataclass
class Listener:
    """A listening socket. Closing it removes the socket file, if that is of our own making."""

    sock: socket.socket
    address: str  # with the real port
    path: str | None = None

    def url(self, tls: bool = False) -> str:
        return self.address if self.address.startswith("unix:") else f"http{'s' * tls}://{self.address}"

    def endpoint(self) -> tuple[str, int | None]:
        """The host and port, or the path and None."""
        name = self.sock.getsockname()
        return (name[0], name[1]) if isinstance(name, tuple) else (os.fsdecode(name), None)

    def close(self) -> None:
        self.sock.close()
        if self.path:
            try:
                os.unlink(self.path)
            except OSError:
                pass
            self.path = None


class Access(NamedTuple):
    """Who may connect to a socket file. By default, as with a port, anyone who can reach it."""

    mode: int = 0o666
    uid: int = -1  # as for chown(2), -1 leaves it alone
    gid: int = -1


ANYONE, ONLY_US = Access(), Access(0o600)


def listen(address: str, flag: str = "--bind", access: Access = ANYONE) -> Listener:
    """Listen on an address as `config.values.address` spells it. An error names `flag`."""
    kind, _, rest = address.partition(":")
    try:
        if kind == "fd":
            sock = _inherit(int(rest))
        elif address.startswith("unix:\0"):
            sock = socket.create_server(rest, family=socket.AF_UNIX)
        elif kind == "unix":
            sock = _bind_unix(rest, access)
        else:
            sock = _bind_tcp(address)
        sock.listen(_BACKLOG)
    except OSError as error:
        raise PreforkError(_explain(address, flag, error)) from None
    sock.setblocking(False)
    sock.set_inheritable(False)
    if sock.family == socket.AF_UNIX:
        path = os.path.abspath(rest) if kind == "unix" and rest[0] != "\0" else None
        return Listener(sock, f"unix:{os.fsdecode(sock.getsockname())}", path)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
    system.defer_accept(sock)
    host, port = sock.getsockname()[:2]
    return Listener(sock, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")


def _inherit(fd: int) -> socket.socket:
    sock = socket.socket(fileno=fd)
    if sock.type != socket.SOCK_STREAM:
        raise OSError(errno.EINVAL, "It is not a stream socket")
    return sock


def _bind_tcp(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    family, *_, where = min(found, key=lambda each: each[0] != socket.AF_INET)
    return socket.create_server(where, family=family)


def _bind_unix(path: str, access: Access) -> socket.socket:
    if os.path.lexists(path):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "A file that is not a socket is in the way")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) == errno.ECONNREFUSED:  # left by a server that was killed
                os.unlink(path)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(path)
        os.chmod(path, access.mode)  # Nobody can connect before listen().
        os.chown(path, access.uid, access.gid, follow_symlinks=False)
    except OSError:
        sock.close()
        raise
    return sock


def _explain(address: str, flag: str, error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"{address} is in use{_holder(address)}. Choose another address with {flag}."
    if error.errno == errno.EACCES and not address.startswith("unix:"):
        return f"Only root may listen on {address}. Choose a port above 1023 with {flag}."
    if error.errno == errno.EADDRNOTAVAIL:
        return f"{address} is not an address of this machine. Choose another with {flag}."
    reason = (error.strerror or str(error)).partition(" (while")[0]
    return f"Cannot listen on {address} ({flag}): {reason}."


def _holder(address: str) -> str:
    import psutil

    port = address.rpartition(":")[2]
    try:
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.pid and each.laddr and str(each.laddr.port) == port:
                return f" by pid {each.pid} ({psutil.Process(each.pid).name().partition(':')[0]})"
    except psutil.Error:
        pass
    return ""
