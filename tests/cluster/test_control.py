"""The cluster as a whole: running, scaling, reloading, timers and mistakes."""

import gc
import socket
import threading

import psutil
import pytest

from prefork import Cluster, PreforkError
from tests.support import GUARD, Client

RELEASE = """
    from prefork import current_worker
    def main():
        current_worker().send({!r})
        current_worker().wait()
"""


def test_scale_adds_and_drains_workers_down_to_none_and_back(make):
    cluster, events = make(run="puppet:main")
    cluster.scale(3)
    with cluster:
        assert [(w.id, w.slot) for w in cluster.workers.values()] == [(1, 0), (2, 1), (3, 2)]
        cluster.scale(0)
        events.wait("exit", count=3)
        assert all(worker.exited_after_disconnect for worker, *_ in events.of("exit"))
        cluster.scale(1)
        assert events.wait("ready", 4)[0].slot == 0


def test_reload_starts_the_new_before_draining_the_old_and_reports_a_rollback(make, write):
    write("app.py", RELEASE.format("one"))
    cluster, events = make(run="app:main")
    outcomes = []
    cluster.on("reloaded", outcomes.append)
    with cluster:
        write("app.py", RELEASE.format("two"))
        cluster.reload().result(GUARD)
        assert events.messages(2, 1) == ["two"] and events.wait("exit", 1)[0].exited_after_disconnect
        order = [(name, worker.id) for name, worker, _ in events.seen]
        assert order.index(("ready", 2)) < order.index(("disconnect", 1))
        write("app.py", "raise KeyError('broken')")
        with pytest.raises(PreforkError, match="KeyError: 'broken'"):
            cluster.reload().result(GUARD)
        assert list(cluster.workers) == [2]
    assert outcomes[0] is None and "broken" in outcomes[1]


def test_every_reload_gets_an_answer_whenever_it_is_asked_for(make):
    cluster, _ = make(run="puppet:main")
    early = [cluster.reload(), cluster.reload()]
    with cluster:
        assert [each.result(GUARD) for each in early] == [None, None]
        cluster.disconnect()
        late = cluster.reload()
    for outcome in (late, cluster.reload()):
        with pytest.raises(PreforkError, match="stop"):
            outcome.result(GUARD)


def test_threads_can_fork_at_once_and_each_gets_its_own_worker(make):
    cluster, events = make(run="puppet:main", workers=0)
    forked = {}

    def fork(name):
        forked[name] = worker = cluster.fork({"NAME": name})
        worker.send({"env": "NAME"})

    with cluster:
        for name in "abcd":
            threading.Thread(target=fork, args=name).start()
        events.wait("message", count=4)
        assert {name: worker for worker, name in events.of("message")} == forked
        assert sorted(cluster.workers) == [1, 2, 3, 4]


def test_a_fork_that_is_scaled_away_before_it_happens_is_dead(make):
    cluster, events = make(run="puppet:main")
    worker = cluster.fork()
    cluster.scale(1)
    with cluster:
        assert worker.is_dead() and list(cluster.workers) == [1]
    assert not events.names(worker.id)


def test_timers_repeat_survive_an_error_and_can_be_cancelled(make, capfd):
    cluster, _ = make(run="puppet:main", workers=0)
    ticks = []

    def tick():
        ticks.append(threading.current_thread())
        if len(ticks) == 3:
            timer.cancel()
            cluster.after(0.05, cluster.disconnect)
        raise KeyError("from a timer")

    timer = cluster.every(0.001, tick)
    cluster.after(0, lambda: ticks.append("cancelled")).cancel()
    cluster.run()
    assert ticks == [threading.current_thread()] * 3 and "from a timer" in capfd.readouterr().err


def test_a_repeating_timer_does_not_outlast_the_workers(make):
    cluster, events = make(run="puppet:run('pass')", workers=2)
    cluster.every(0.01, lambda: None)
    cluster.run()
    assert [code for _, code, _ in events.of("exit")] == [0, 0]


def test_a_second_cluster_on_the_same_port_is_refused_until_the_first_has_gone(make):
    first, _ = make("puppet:handler()")
    with first:
        address = str(first.addresses[0])
        with pytest.raises(PreforkError, match=f"{address} is in use"):
            make("puppet:handler()", bind=address)[0].start()
    with make("puppet:handler()", bind=address)[0] as third:
        assert third.url == f"http://{address}"


def test_two_clusters_run_side_by_side_and_leave_nothing_behind(make):
    def usage():
        gc.collect()
        return psutil.Process().num_fds(), psutil.Process().children()

    def use():
        with Cluster(run="puppet:main", workers=2) as one, Cluster(run="puppet:main", workers=1) as two:
            assert (list(one.workers), list(two.workers)) == ([1, 2], [1])
            return one.workers

    before, kept = usage(), use()
    assert usage() == before and all(worker.is_dead() for worker in kept.values())


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("puppet:mian", "Did you mean 'puppet:main'"),
        ("puppet:worker.id", "is not callable"),
        ("puppet:obey", "cannot be called with no arguments"),
    ],
)
def test_a_start_that_fails_raises_the_cause(make, run, cause):
    cluster, events = make(run=run)
    with pytest.raises(PreforkError, match=cause):
        cluster.start()
    assert events.names(1) == ["fork", "online", "disconnect", "exit"]
    with pytest.raises(PreforkError, match="only once"):
        cluster.run()


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda _: Cluster(), "Say what to run"),
        (lambda _: Cluster("a:b", run="c:d"), "only one of"),
        (lambda _: Cluster(run="a:b", bind=":80"), "'bind' has no effect on a cluster that runs a function"),
        (lambda _: Cluster(jobs="a:b", certfile="c"), "'certfile' has no effect"),
        (lambda _: Cluster("a:b", balance="round-robin"), "'balance' has no effect"),
        (lambda _: Cluster(print), "MODULE:NAME"),
        (lambda _: Cluster("a:b", wokers=2), "Did you mean 'workers'"),
        (lambda _: Cluster("a:b", timeout="soon"), "'soon' for timeout"),
        (lambda c: c.on("exited"), "no event 'exited'"),
        (lambda c: c.on("exit", coroutine), "async def"),
        (lambda c: c.fork().on("exit", coroutine), "async def"),
        (lambda c: c.every(0, print), "every 0 seconds"),
        (lambda c: c.scale(-1), "cannot be -1"),
        (lambda c: c.disconnect(-1), "cannot be -1"),
        (lambda c: c.fork({"A=B": 1}), "in the environment"),
        (lambda c: c.fork().kill("SIGNOPE"), "no signal 'SIGNOPE'"),
        (lambda c: c.url, "no address"),
        (lambda c: c.wait(), "has not been started"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(make, mistake, error):
    with pytest.raises(PreforkError, match=error):
        mistake(make(run="puppet:main")[0])


def test_a_cluster_can_run_jobs_beside_an_app_and_both_hear_a_broadcast(make, write):
    source = """
        import puppet
        from prefork.jobs import Queue
        queue = Queue("sqlite:///jobs.db")
        handler = puppet.handler()
    """
    write("both.py", source)
    cluster, events = make("both:handler", jobs="both:queue", job_workers=1)
    with cluster:
        assert [worker.kind for worker in cluster.workers.values()] == ["http", "job"]
        cluster.broadcast("hello")
        assert events.messages(1, 1) == events.messages(2, 1) == ["hello"]
        assert [worker.id for worker, _ in events.of("listening")] == [1]


def test_a_cluster_can_be_a_proxy(make):
    backend = make("puppet:handler()")[0].start()
    proxy = make(route=[f"/={backend.addresses[0]}"])[0].start()
    with Client(socket.create_connection(proxy.addresses[0], GUARD)) as client:
        assert client.ask().text == "1"
