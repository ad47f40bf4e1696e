"""Real servers and plain-socket clients. Nothing here retries, and a time-out is only a guard."""

import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

GUARD = 30
PREFORK = [sys.executable, "-m", "prefork"]
APPS = Path(__file__).parent / "apps"


def need(program):
    """The path of a program that a test cannot do without."""
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def until(condition, what="the condition"):
    """Wait for a state that announces itself in no other way."""
    deadline = time.monotonic() + GUARD
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()


def request_bytes(path="/", method="GET", headers=None, body=None):
    fields = {"Host": "test", **(headers or {})}
    if body is not None:
        fields["Content-Length"] = len(body)
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1") + (body or b"")


class Client:
    """One connection. Replies are parsed by the standard library, which shares no code with the server."""

    def __init__(self, sock):
        sock.settimeout(GUARD)
        self.sock = sock
        self.file = sock.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.sock.close()

    def send(self, data):
        self.sock.sendall(data)
        return self

    def begin(self, method="GET"):
        """The reply with its head read, for reading the body bit by bit."""
        file = self.file

        class Unclosable:
            def makefile(self, _mode):
                return self

            def close(self):
                pass

            def __getattr__(self, name):
                return (lambda: None) if name == "flush" else getattr(file, name)

        response = http.client.HTTPResponse(Unclosable(), method=method)
        response.begin()
        return response

    def read(self, method="GET"):
        response = self.begin(method)
        return Reply(response.status, response.headers, response.read())

    def ask(self, path="/", method="GET", headers=None, body=None):
        return self.send(request_bytes(path, method, headers, body)).read(method)

    def rest(self):
        """Everything up to the end of the connection."""
        return self.file.read()


class Program:
    """A process whose output can be waited for. `close` ends it and whatever it started."""

    def __init__(self, command, cwd, env=None, **popen):
        inherited = {k: v for k, v in os.environ.items() if k not in ("PORT", "WEB_CONCURRENCY")}
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env=inherited
            | {"PYTHONPATH": f"{APPS}:{APPS.parent.parent}", "PYTHONUNBUFFERED": "1"}
            | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **popen,
        )
        self.pid = self.process.pid
        self.cwd = cwd
        self.log = ""
        self._ended = False
        self._grown = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as output:
            while not self._ended:
                data = output.read1(1 << 16)
                with self._grown:
                    self.log += data.decode(errors="replace")
                    self._ended = not data
                    self._grown.notify_all()

    def wait_log(self, pattern, count=1):
        """The `count`th match of `pattern` in the output."""

        def matches():
            return list(re.finditer(pattern, self.log))

        with self._grown:
            self._grown.wait_for(lambda: self._ended or len(matches()) >= count, GUARD)
            assert len(matches()) >= count, f"no {pattern!r} (x{count}) in:\n{self.log}"
            return matches()[count - 1]

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        """The exit code, once the output is complete."""
        code = self.process.wait(GUARD)
        self._reader.join(GUARD)
        return code

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                os.killpg(self.pid, signal.SIGKILL)
                self.process.wait()
        elif not self._ended:
            try:
                os.killpg(self.pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        print(self.log)


class Server(Program):
    def wait_listening(self):
        self.url = self.wait_log(r"Listening on ([^\s,]+)")[1]
        if not self.url.startswith("unix:"):
            host, _, port = self.url.partition("//")[2].rpartition(":")
            self.host, self.port = host.strip("[]"), int(port)
        return self

    def connect(self):
        if self.url.startswith("unix:"):
            sock = socket.socket(socket.AF_UNIX)
            sock.connect(os.path.join(self.cwd, self.url[5:]))
            return Client(sock)
        return Client(socket.create_connection((self.host, self.port), GUARD))

    def ask(self, *args, **kwargs):
        """One request on a new connection."""
        with self.connect() as client:
            return client.ask(*args, **kwargs)

    def reload(self):
        """Send HUP, wait for the outcome, and say whether it worked."""
        outcome = r"Reloaded\.|The reload failed"
        before = len(re.findall(outcome, self.log))
        self.signal(signal.SIGHUP)
        return self.wait_log(outcome, before + 1)[0] == "Reloaded."

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def templates(self):
        return [each.pid for each in psutil.Process(self.pid).children()]

    def workers(self):
        """The pids of the living workers."""
        found = []
        for template in psutil.Process(self.pid).children():
            try:
                found += [each.pid for each in template.children() if not is_gone(each.pid)]
            except psutil.NoSuchProcess:
                pass
        return sorted(found)
