"""A handler that keeps a CPU busy, so that each extra worker shows in the request rate.

prefork serve examples.counting:handler
curl localhost:8000
"""

import os


def handler(request: object) -> str:
    count = 100_000
    while count > 0:
        count -= 1
    return f"Hello from {os.getpid()}\n"
