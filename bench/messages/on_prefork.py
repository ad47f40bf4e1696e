"""Prints a rate for each phase of the plan in the file that is its argument.

A phase is a pair: the master sends so many payloads, and its worker answers with so many. In place of none goes a 0.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from prefork import Cluster, Worker, current_worker


def burst(send: Callable[[object], None], payload: object, count: int) -> None:
    for _ in range(count):
        send(payload)
    if not count:
        send(0)


def answer() -> None:
    plan = json.loads(Path(os.environ["PLAN"]).read_text())
    down, up = plan["phases"][int(os.environ["PHASE"])]
    worker, received = current_worker(), 0
    assert worker

    @worker.on("message")
    def on_message(_message: object) -> None:
        nonlocal received
        if (received := received + 1) >= down:
            received = 0
            burst(worker.send, plan["payload"], up)

    worker.wait()


def time_phase(cluster: Cluster, plan: dict[str, Any], phase: int) -> None:
    down, up = plan["phases"][phase]
    worker: Worker = cluster.fork({"PLAN": sys.argv[1], "PHASE": phase})
    received = bursts = 0
    ready = warm = 0.0

    @worker.on("ready")
    def begin() -> None:
        nonlocal ready
        ready = perf_counter()
        burst(worker.send, plan["payload"], down)

    @worker.on("message")
    def on_message(_message: object) -> None:
        nonlocal received, bursts, warm
        if (received := received + 1) < up:
            return
        received, now = 0, perf_counter()
        if warm:
            bursts += 1
        elif now > ready + plan["seconds"] / 4:
            warm = now
        if bursts and now > ready + plan["seconds"]:
            print(bursts * max(down, up) / (now - warm))
            worker.disconnect()
        else:
            burst(worker.send, plan["payload"], down)

    if phase + 1 < len(plan["phases"]):
        worker.on("exit", lambda *_: time_phase(cluster, plan, phase + 1))


if __name__ == "__main__":
    cluster = Cluster(run="bench.messages.on_prefork:answer", workers=0)
    time_phase(cluster, json.loads(Path(sys.argv[1]).read_text()), 0)
    cluster.run()
