"""Having the master outlast the calls of `on_worker_exit`, each of which runs in a process of its own.

Those processes hold the writing end of one pipe, so its end-of-file says that the last has finished.
"""

import os
import select

from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor


def attach(supervisor: Supervisor) -> None:
    reader, writer = os.pipe()

    def on_fork(child: Child) -> None:
        if child.record.release.settings.hooks and child.order["hooked"]:
            child.fds["exit-hook"] = os.dup(writer)

    def on_stopped() -> None:
        os.close(writer)
        poll = select.poll()
        poll.register(reader, select.POLLIN)
        if supervisor.settings.hooks:
            poll.poll(1000 * max(supervisor.settings.graceful_timeout, 1))
        os.close(reader)

    supervisor.on("fork", on_fork)
    supervisor.on("stopped", on_stopped)
