"""The master's signals. A handler only wakes the loop, which does the work."""

import os
import signal
import threading
from collections.abc import Callable

from prefork.config.values import MAX_WORKERS
from prefork.supervisor.loop import Supervisor


def attach(supervisor: Supervisor) -> None:
    """Take the signals until the supervisor stops. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        return

    def scale_by(change: int) -> None:
        supervisor.scale(min(max(supervisor.policy.size(supervisor.main_pool) + change, 1), MAX_WORKERS))

    actions: dict[int, Callable[[], object]] = {
        signal.SIGHUP: supervisor.reload,
        signal.SIGTERM: supervisor.stop,
        signal.SIGINT: lambda: supervisor.stop(at_once=supervisor.stop_requested),
        signal.SIGQUIT: lambda: supervisor.stop(at_once=True),
        signal.SIGTTIN: lambda: scale_by(+1),
        signal.SIGTTOU: lambda: scale_by(-1),
    }
    if os.getpid() == 1:
        actions[signal.SIGCHLD] = lambda: _reap_strangers(supervisor)
    reactor = supervisor.reactor
    previous = {n: signal.signal(n, lambda n, _frame: reactor.call_from_thread(actions[n])) for n in actions}
    previous_fd = signal.set_wakeup_fd(reactor.wake_fd, warn_on_full_buffer=False)

    def restore() -> None:
        signal.set_wakeup_fd(previous_fd)
        for number, handler in previous.items():
            signal.signal(number, handler)

    supervisor.on("stopped", restore)


def _reap_strangers(supervisor: Supervisor) -> None:
    """As PID 1 the master inherits every orphan."""
    ours = {each.process.pid: each.process for each in supervisor.templates.values() if each.process}
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in ours:
                ours[ended.si_pid].poll()
            else:
                os.waitpid(ended.si_pid, 0)
    except ChildProcessError:
        pass
