"""nginx as a peer: one worker, with kept-alive connections on both sides and no access log."""

import getpass
from collections.abc import Iterable
from pathlib import Path

from bench.processes import program

_CONFIGURATION = """
daemon off;
pid nginx.pid;
user {user};
worker_processes 1;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 1000000000;
    ssl_protocols TLSv1.3;
    {upstream}
    server {{ listen {listen}; location / {{ {action} }} }}
}}
"""
_PASS = """
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $host;
    proxy_set_header X-Forwarded-For $remote_addr;
"""
_ANSWER = """
    add_header ETag '"$request_id"';
    add_header X-Request-Id $http_x_request_id;
    return 200 "$http_x_forwarded_for $http_cookie $http_user_agent $request_uri";
"""


def _command(home: Path, listen: str, upstream: str, action: str) -> list[str]:
    text = _CONFIGURATION.format(user=getpass.getuser(), listen=listen, upstream=upstream, action=action)
    home.mkdir(exist_ok=True)
    (home / "nginx.conf").write_text(text)
    return [program("nginx"), "-p", str(home), "-c", "nginx.conf", "-e", "stderr"]


def relaying(home: Path, listen: str, backends: Iterable[str], balance: str = "") -> list[str]:
    """The command for a proxy in front of `backends`."""
    servers = " ".join(f"server {address} max_fails=0;" for address in backends)
    upstream = f"upstream app {{ {balance} {servers} keepalive 256; keepalive_requests 1000000000; }}"
    return _command(home, listen, upstream, _PASS)


def answering(home: Path, listen: str) -> list[str]:
    """The command for a backend that answers at once, each time with another length, ETag and id."""
    return _command(home, listen, "", _ANSWER)
