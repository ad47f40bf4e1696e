"""Starting proxies and backends. Each proxy keeps connections to its backends alive, and logs no requests."""

import http.client
import socket
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from bench import nginx
from bench.processes import ALL_CPUS, LOAD_CPU, Tree, free_port
from bench.servers import HOST, Endpoint, exchange, request, script


class Node(Tree):
    """A proxy or a backend."""

    def __init__(self, port: int, command: Sequence[str], cpus: Collection[int], **env: str) -> None:
        super().__init__(command, cpus=cpus, env=env)
        self.port = port
        self.endpoint = Endpoint(port)
        self.address = f"{HOST}:{port}"

    def ready(self) -> Self:
        def answers() -> bool:
            try:
                with socket.create_connection((HOST, self.port), 5) as sock:
                    return exchange(sock, request())[0] == 200
            except (OSError, http.client.HTTPException):
                return False

        self.wait_until(answers, "answer")
        return self


class Rig(ExitStack):
    """Everything that one measurement starts, with a registry and a ledger of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.ledger = self.directory / "ledger"

    def backend(self, delay: float = 0.001) -> Node:
        env = {"DELAY": str(delay), "LEDGER": str(self.ledger)}
        return self._prefork(
            ["serve", "bench.proxy.app:handler", "-w", "1", "--register", "app"], ALL_CPUS, env
        )

    def instant_backend(self) -> Node:
        """nginx, answering by itself on the client's CPU."""
        return self._nginx(nginx.answering, LOAD_CPU)

    def prefork(
        self, backends: Sequence[Node] = (), cpus: Collection[int] = ALL_CPUS, workers: int = 1
    ) -> Node:
        """With no `backends`, it follows the registry."""
        target = ",".join(each.address for each in backends) or "app"
        return self._prefork(["proxy", "-w", str(workers), "--route", f"/={target}"], cpus, {})

    def nginx(self, backends: Sequence[Node], cpus: Collection[int] = ALL_CPUS, balance: str = "") -> Node:
        addresses = [each.address for each in backends]
        return self._nginx(partial(nginx.relaying, backends=addresses, balance=balance), cpus)

    def _prefork(self, words: list[str], cpus: Collection[int], env: Mapping[str, str]) -> Node:
        port = free_port()
        command = [script("prefork"), *words, "--bind", f"{HOST}:{port}"]
        command += ["--registry", f"{self.directory}/registry", "--control", f"{self.directory}/{port}.sock"]
        return self.enter_context(Node(port, command, cpus, PORT=str(port), **env))

    def _nginx(self, command: Callable[[Path, str], list[str]], cpus: Collection[int]) -> Node:
        port = free_port()
        return self.enter_context(Node(port, command(self.directory / str(port), f"{HOST}:{port}"), cpus))
