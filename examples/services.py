"""Two services, three servers each, behind one proxy: `python examples/services.py [PORT]`.

    curl localhost:8080/api/time      each call is answered by another server
    curl localhost:8080/
    prefork services                  then kill one of those pids, and curl again

Ctrl-C stops them all.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from prefork import Request

INSTANCES = 3


def api(request: Request) -> dict[str, object]:
    return {"service": "api", "worker": os.getpid(), "path": request.path, "time": time.time()}


def web(request: Request) -> str:
    return f"Hello from web, worker {os.getpid()}\n"


def start(*arguments: str) -> subprocess.Popen[bytes]:
    # In a session of its own, it does not hear the terminal's Ctrl-C as well as our request to stop.
    command = [sys.executable, "-m", "prefork", *arguments, "--workers", "1"]
    return subprocess.Popen(command, cwd=Path(__file__).parent, start_new_session=True)


def main(port: str = "8080") -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    started = []
    try:
        for name in ["api", "web"] * INSTANCES:
            started.append(start("serve", f"services:{name}", "--bind", "127.0.0.1:0", "--register", name))
        started.append(
            start("proxy", "--bind", f"127.0.0.1:{port}", "--route", "/api=api", "--route", "/=web")
        )
        return started[-1].wait()
    except KeyboardInterrupt:
        return 0
    finally:
        for process in started:
            process.terminate()
        for process in started:
            process.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
