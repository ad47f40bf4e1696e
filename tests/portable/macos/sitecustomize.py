"""With this directory on PYTHONPATH, a Python on Linux has only what one on macOS has, as far as that can be faked."""

import _socket
import ctypes  # noqa: F401  These choose their code by `sys.platform` when they are imported.
import errno
import fcntl
import os
import select
import signal
import socket
import sys
import sysconfig

import psutil  # noqa: F401

ABSENT = {
    os: "memfd_create eventfd pipe2 fdatasync sched_getaffinity sched_setaffinity pidfd_open splice waitid O_TMPFILE "
    "posix_fallocate posix_fadvise copy_file_range",
    select: "epoll POLLRDHUP",
    fcntl: "F_SETSIG F_SETPIPE_SZ F_GETPIPE_SZ F_OFD_SETLK",
    signal: "SIGRTMIN SIGRTMAX pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "SO_PEERCRED TCP_DEFER_ACCEPT TCP_KEEPIDLE TCP_CORK TCP_QUICKACK TCP_INFO TCP_USER_TIMEOUT MSG_MORE "
    "MSG_CMSG_CLOEXEC SOCK_NONBLOCK SOCK_CLOEXEC",
}
LARGEST_DATAGRAM = 2048
MOST_DESCRIPTORS = 10240

sysconfig.get_config_vars()
sys.platform = "darwin"
sys.modules["setproctitle"] = None  # It is not safe around a fork there.
for module, names in ABSENT.items():
    for name in names.split():
        vars(module).pop(name, None)
        if name in getattr(module, "__all__", ()):
            module.__all__.remove(name)


def hide_proc(function):
    def hidden(path=".", *arguments, **keywords):
        refuse_proc(path)
        return function(path, *arguments, **keywords)

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in able:
            able.add(hidden)
    return hidden


def refuse_proc(path):
    """psutil may look, as on macOS it has other ways to know."""
    if isinstance(path, str | os.PathLike) and str(path).startswith(("/proc", "/sys/")):
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("psutil"):
            frame = frame.f_back
        if not frame:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        refuse_proc(arguments[0])
    elif event == "socket.bind" and isinstance(arguments[1], str):
        if arguments[1].startswith("\0") or len(arguments[1]) > 103:
            raise OSError(errno.EINVAL, "macOS has no such address")
    elif event == "resource.setrlimit" and arguments[1][0] > MOST_DESCRIPTORS:
        raise ValueError("current limit exceeds maximum limit")


def limit_datagrams(name, size_of):
    def limited(sock, data, *more):
        if (
            sock.family == socket.AF_UNIX
            and sock.type == socket.SOCK_DGRAM
            and size_of(data) > LARGEST_DATAGRAM
        ):
            print("A DATAGRAM IS TOO LONG", file=sys.stderr)
            raise OSError(errno.EMSGSIZE, "Message too long")
        return getattr(_socket.socket, name)(sock, data, *more)

    setattr(socket.socket, name, limited)


os.stat, os.readlink = hide_proc(os.stat), hide_proc(os.readlink)
sys.addaudithook(audit)
limit_datagrams("send", len)
limit_datagrams("sendmsg", lambda pieces: sum(map(len, pieces)))
