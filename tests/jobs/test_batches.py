"""The runner and the keeper together: batches, the journal, and replies that get lost."""

import contextvars
import threading
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefork.jobs import Queue, StoreError, rules
from prefork.jobs.journal import Journal
from prefork.jobs.keeper import Keeper
from prefork.jobs.runner import BatchSizer, Runner
from prefork.jobs.watched import Death, Terms
from prefork.process.reactor import Reactor
from prefork.process.system import anonymous_file
from tests.jobs.support import Hand
from tests.support import until


def new_journal():
    return Journal(anonymous_file("journal"))


class Unobserved:
    def began(self, claim):
        pass

    def ended(self, claim, outcome, seconds):
        pass


@contextmanager
def working(queue, journal=None):
    """A runner on a thread, which takes every task for quick however loaded this machine is."""
    reactor, stopped = Reactor(), threading.Event()
    runner = Runner(queue, list(queue.tasks), "", journal or new_journal(), Unobserved(), reactor)
    runner._sizer.quick = lambda limits: list(queue.tasks)
    runner._sizer.resize = lambda jobs, seconds: None
    runner._sizer.most = 16
    thread = threading.Thread(target=runner.run, args=[stopped.is_set], daemon=True)
    thread.start()
    try:
        yield runner
    finally:
        reactor.call_from_thread(stopped.set)
        thread.join()
        reactor.close()


class NoKills:
    def kill(self, worker, overran):
        pytest.fail("nothing should be killed")

    def buried(self, worker, charged):
        pass

    def counted(self, counts):
        pass


def keeper_of(queue, name, journal):
    keeper = Keeper(NoKills())
    keeper.watch(1, Terms(queue.url, name, "here", 60, 3600, 1000), journal)
    return keeper


def test_only_tasks_measured_as_quick_are_batched_and_one_slow_run_ends_that():
    sizer = BatchSizer()
    for task, seconds in (("quick", 1e-5), ("slow", 0.01), ("limited", 1e-5)):
        sizer.record(task, seconds)
    assert sizer.quick({"limited": 1}) == ["quick"]
    sizer.record("quick", 1)
    assert sizer.quick({"limited": 1}) == []
    sizes = []
    for jobs, seconds in ((1, 1e-5), (2, 1e-5), (4, 1e-5), (8, 0.0079), (4, 1)):
        sizer.resize(jobs, seconds)
        sizes.append(sizer.most)
    assert sizes == [2, 4, 8, 4, 1]


def test_a_job_that_stalls_a_batch_holds_up_neither_earlier_results_nor_later_jobs(queue):
    release, runs = threading.Event(), []

    @queue.task
    def step(number):
        runs.append(number)
        if number == 2:
            release.wait()

    jobs = step.enqueue_many((number,) for number in range(5))
    journal = new_journal()
    with working(queue, journal) as runner:
        keeper = keeper_of(queue, runner.lease.worker, journal)
        try:
            until(lambda: keeper.attend() and 2 in runs and queue.counts()["active"] == 1)
            assert [(job.refresh().state, job.attempts) for job in jobs] == [
                *[("complete", 1)] * 2,
                ("active", 1),
                *[("queued", 0)] * 2,
            ]
        finally:
            release.set()
        jobs[-1].wait(30)
    assert runs == [0, 1, 2, 3, 4]


def test_after_a_crash_only_the_running_job_is_charged_and_finished_ones_keep_their_results(queue):
    jobs = queue.named("a").options(attempts=1).enqueue_many([()] * 3)
    hand, journal = Hand(queue), new_journal()
    claims = hand.claim(most=3, quick=["a"])
    journal.pages[0].start(claims)
    journal.pages[0].begin(0)
    journal.pages[0].end(rules.succeeded(claims[0], '"kept"'))
    journal.pages[0].begin(0)
    keeper = keeper_of(queue, hand.lease.worker, journal)
    keeper.died(1, Death("was killed by SIGSEGV", deliberate=False))
    keeper.attend()
    assert [(job.refresh().state, job.attempts) for job in jobs] == [
        ("complete", 1),
        ("failed", 1),
        ("queued", 0),
    ]
    assert (jobs[0].result, jobs[1].error) == ("kept", "The worker was killed by SIGSEGV.")
    assert keeper.idle and queue.workers() == []


def test_a_kill_meant_for_another_job_costs_the_running_one_nothing(queue):
    job = queue.named("a").options(attempts=1, timeout=1).enqueue()
    hand, journal = Hand(queue), new_journal()
    journal.pages[0].start(hand.claim())
    journal.pages[0].begin(0)
    keeper = keeper_of(queue, hand.lease.worker, journal)
    keeper.died(1, Death("was killed by SIGKILL", deliberate=True, overran=["the job before"]))
    keeper.attend()
    assert (job.refresh().state, job.attempts) == ("queued", 0)


def test_a_lost_hosts_lone_job_is_charged_and_its_batch_is_not(queue):
    jobs = queue.named("a").options(attempts=1).enqueue_many([()] * 3)
    Hand(queue, "gone:1:a", lease=0).claim()
    Hand(queue, "gone:2:b", lease=0).claim(most=2, quick=["a"])
    keeper_of(queue, "here:3:c", new_journal()).attend()
    assert [(job.refresh().state, job.attempts) for job in jobs] == [("failed", 1), *[("queued", 0)] * 2]
    assert [worker.name for worker in queue.workers()] == ["here:3:c"]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(faults=st.lists(st.sampled_from(["fine", "request lost", "reply lost"]), max_size=4))
@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_lost_requests_and_replies_cost_no_job_no_attempt_and_no_second_run(
    tmp_path_factory, shared_redis, store, faults
):
    url = (
        f"sqlite:///{tmp_path_factory.mktemp('lossy')}/jobs.db"
        if store == "sqlite"
        else shared_redis.fresh_url()
    )
    queue, runs, plan = Queue(url), [], iter(faults)
    exchange = queue.store.exchange

    def lossy(*args):
        fault = next(plan, "fine")
        batch = None if fault == "request lost" else exchange(*args)
        if fault != "fine":
            raise StoreError(fault)
        return batch

    queue.store.exchange = lossy
    jobs = queue.task(name="note", attempts=1)(lambda n: runs.append(n)).enqueue_many((n,) for n in range(40))
    with working(queue):
        until(lambda: queue.counts()["complete"] == 40)
    assert runs == list(range(40))
    assert {job.refresh().attempts for job in jobs} == {1}


def test_a_context_variable_set_by_one_job_is_not_seen_by_the_next(queue):
    user = contextvars.ContextVar("user", default=None)

    def swap(name):
        seen = user.get()
        user.set(name)
        return seen

    async def aswap(name):
        return swap(name)

    jobs = [job for f in (swap, aswap) for job in queue.task(f).enqueue_many([("ada",), ("bob",)])]
    with working(queue):
        assert [job.wait(30) for job in jobs] == [None] * 4
