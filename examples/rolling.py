"""Restarts and a rolling reload, written by hand on the cluster's events. `Cluster` does both itself by default.

cd examples && python rolling.py
curl localhost:8000
kill -KILL WORKER_PID     # it is replaced
kill -USR2 MASTER_PID     # each is replaced in turn, and no request fails
"""

import signal

from prefork import Cluster, Worker

cluster = Cluster("counting:handler", workers=2, restart=False)
outdated: list[Worker] = []


@cluster.on("exit")
def restart(worker: Worker, code: int | None, signal: str | None) -> None:
    if code != 0 and not worker.exited_after_disconnect:
        print(f"Worker {worker.id} crashed ({signal or code}).")
        if worker.was_ready:  # Code that cannot start now will not start at the next try either.
            cluster.fork()


def replace_next() -> None:
    """Start a new worker, and let an old one go only once the new one listens."""
    outdated[:] = [worker for worker in outdated if not worker.is_dead()]
    if not outdated:
        return print("Every worker is new.")
    old, new = outdated[0], cluster.fork()

    @new.on("ready")
    def hand_over() -> None:
        print(f"Worker {new.id} takes over from worker {old.id}.")
        old.disconnect(timeout=10)
        outdated.remove(old)
        replace_next()

    @new.on("exit")
    def give_up(_code: int | None, _signal: str | None) -> None:
        if not new.was_ready:
            print("The new code cannot start, so the old workers stay.")
            outdated.clear()


def roll() -> None:
    if not outdated:
        outdated.extend(worker for worker in cluster.workers.values() if worker.state == "ready")
        replace_next()


signal.signal(signal.SIGUSR2, lambda *_: cluster.after(0, roll))
cluster.run()
