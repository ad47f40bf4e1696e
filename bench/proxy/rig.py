"""Starting proxies and backends. Each proxy keeps connections to its backends alive, and logs no requests."""

import http.client
import socket
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from bench.processes import ALL_CPUS, LOAD_CPU, Tree, free_port, program
from bench.servers import HOST, exchange, request, script

_NGINX = """
daemon off;
pid nginx.pid;
worker_processes 1;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 1000000000;
    {upstream}
    server {{ listen {address}; location / {{ {action} }} }}
}}
"""
_NGINX_UPSTREAM = "upstream app {{ {balance} {servers} keepalive 256; keepalive_requests 1000000000; }}"
_NGINX_PASS = """
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;
"""
_NGINX_ANSWER = """
    add_header ETag '"$request_id"';
    add_header X-Request-Id $http_x_request_id;
    return 200 "$http_x_forwarded_for $http_cookie $http_user_agent $request_uri";
"""


class Node(Tree):
    """A proxy or a backend."""

    def __init__(self, port: int, command: Sequence[str], cpus: Collection[int], **env: str) -> None:
        super().__init__(command, cpus=cpus, env=env)
        self.port = port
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

    def backend(self, delay: float = 0.001, registered: bool = True) -> Node:
        env = {"DELAY": str(delay), "LEDGER": str(self.ledger)}
        register = ["--register", "app"] if registered else []
        return self._prefork(["serve", "bench.proxy.app:handler", "-w", "1", *register], ALL_CPUS, env)

    def instant_backend(self) -> Node:
        """nginx, answering by itself on the client's CPU, each time with another length, ETag and id."""
        return self._nginx("", _NGINX_ANSWER, LOAD_CPU)

    def prefork(
        self, backends: Sequence[Node] = (), cpus: Collection[int] = ALL_CPUS, workers: int = 1
    ) -> Node:
        """With no `backends`, it follows the registry."""
        target = ",".join(each.address for each in backends) or "app"
        return self._prefork(["proxy", "-w", str(workers), "--route", f"/={target}"], cpus, {})

    def nginx(self, backends: Sequence[Node], cpus: Collection[int] = ALL_CPUS, balance: str = "") -> Node:
        servers = " ".join(f"server {each.address};" for each in backends)
        return self._nginx(_NGINX_UPSTREAM.format(balance=balance, servers=servers), _NGINX_PASS, cpus)

    def _prefork(self, words: list[str], cpus: Collection[int], env: Mapping[str, str]) -> Node:
        port = free_port()
        command = [script("prefork"), *words, "--bind", f"{HOST}:{port}"]
        command += ["--registry", f"{self.directory}/registry", "--control", f"{self.directory}/{port}.sock"]
        return self.enter_context(Node(port, command, cpus, PORT=str(port), **env))

    def _nginx(self, upstream: str, action: str, cpus: Collection[int]) -> Node:
        port = free_port()
        (home := self.directory / str(port)).mkdir()
        (home / "nginx.conf").write_text(
            _NGINX.format(upstream=upstream, address=f"{HOST}:{port}", action=action)
        )
        command = [program("nginx"), "-p", str(home), "-c", "nginx.conf", "-e", "stderr"]
        return self.enter_context(Node(port, command, cpus))
