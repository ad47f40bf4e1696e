"""Socket activation and readiness notices, as sd_listen_fds(3) and sd_notify(3) describe them."""

import os
import socket
import time
from dataclasses import replace

from prefork.config import Settings
from prefork.log import logger
from prefork.supervisor.loop import Supervisor

_FIRST_SOCKET = 3


class Systemd:
    """It takes its variables out of the environment, as they are not meant for the app."""

    def __init__(self) -> None:
        take, us = os.environ.pop, str(os.getpid())
        count, names = take("LISTEN_FDS", ""), take("LISTEN_FDNAMES", "").split(":")
        passed = int(count) if take("LISTEN_PID", "") == us and count.isdecimal() else 0
        self._sockets = {f"fd:{_FIRST_SOCKET + i}": "".join(names[i : i + 1]) for i in range(passed)}
        self._address = take("NOTIFY_SOCKET", "")
        patience = take("WATCHDOG_USEC", "")
        self._patience = int(patience) / 1e6 if take("WATCHDOG_PID", us) == us and patience.isdecimal() else 0

    def with_sockets(self, settings: Settings) -> Settings:
        """The one named "admin" replaces --admin and the others --bind, unless those pick descriptors."""
        admin = next((fd for fd, name in self._sockets.items() if name == "admin"), settings.admin)
        others = tuple(fd for fd in self._sockets if fd != admin)
        picked = any(address.startswith("fd:") for address in settings.bind)
        return replace(settings, admin=admin, bind=others if others and not picked else settings.bind)

    def attach(self, supervisor: Supervisor) -> None:
        if not self._address:
            return
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        sock.setblocking(False)
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address

        def notify(*lines: str) -> None:
            try:
                sock.sendto("\n".join(lines).encode(errors="replace"), address)
            except OSError as error:
                logger.warning("Cannot notify systemd at %s: %s.", self._address, error.strerror or error)

        def on_reloading(_release: object) -> None:
            notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}", "STATUS=Reloading")

        def on_reloaded(_release: object, failure: str | None) -> None:
            if not supervisor.policy.stopping:
                outcome = f"; the last reload failed: {failure.splitlines()[-1][:200]}" if failure else ""
                notify("READY=1", f"STATUS=Running{outcome}")

        def show_life() -> None:
            notify("WATCHDOG=1")
            supervisor.reactor.call_later(self._patience / 3, show_life)

        supervisor.on("started", lambda: notify("READY=1", "STATUS=Running"))
        supervisor.on("reloading", on_reloading)
        supervisor.on("reloaded", on_reloaded)
        supervisor.on("stopping", lambda: notify("STOPPING=1", "STATUS=Stopping"))
        supervisor.on("stopped", sock.close)
        if self._patience:
            show_life()
