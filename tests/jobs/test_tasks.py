"""What a producer may enqueue, the rules for attempts, and the inline mode."""

import asyncio
import contextvars
import json
import subprocess
import sys
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefork.jobs import Backoff, Fail, InvalidJob, JobFailed, Queue, Retry, StoreError, current_job, rules
from prefork.jobs.model import Claim

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture
def inline():
    return Queue("inline://")


@pytest.fixture
def send(inline):
    @inline.task
    def send(to, body=None):
        return [to, body]

    return send


@settings(max_examples=60, derandomize=True, deadline=None)
@given(JSON)
def test_any_json_value_reaches_the_task_and_comes_back(value):
    echo = Queue("inline://").task(name="echo")(lambda value: value)
    assert echo.enqueue(value).wait() == value


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (datetime(2026, 1, 1), "datetime"),
        ([b"x"], "bytes"),
        (float("nan"), "float"),
        ({"a": {1: 2}}, "key 1"),
        ("\udcff", "surrogate"),
        (circular(), "Circular"),
        ("é" * 600_000, "1 MiB"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_stored_is_refused_with_the_argument_named(inline, send, value, cause):
    for enqueue in (
        lambda: send.enqueue("a", value),
        lambda: send.enqueue("a", body=value),
        lambda: send.enqueue_many([("a",), ("a", value)]),
    ):
        with pytest.raises(InvalidJob, match=f"'body' of send .*{cause}"):
            enqueue()
    assert list(inline.jobs()) == []


def test_arguments_and_results_may_nest_200_deep_and_no_deeper(inline):
    wrap = inline.task(name="wrap")(lambda value: [value])
    deep = json.loads("[" * 200 + "]" * 200)
    assert wrap.enqueue(deep[0]).result == deep
    assert "nested more than 200" in wrap.enqueue(deep).error
    with pytest.raises(InvalidJob, match=r"'value'.*nested more than 200"):
        wrap.enqueue([deep])


def test_arguments_that_do_not_fit_the_function_are_refused(send):
    send.enqueue("a")
    with pytest.raises(InvalidJob, match="subject"):
        send.enqueue("a", subject="b")
    with pytest.raises(InvalidJob, match=r"write \(value,\)"):
        send.enqueue_many(["ab"])


@pytest.mark.parametrize(
    "options",
    [
        {"priority": "urgent"},
        {"priority": 10**9},
        {"attempts": 0},
        {"delay": -1},
        {"delay": float("nan")},
        {"timeout": 0},
        {"backoff": "soon"},
        {"unique": ""},
        {"unique": 7},
        {"delay": 1, "run_at": 1},
        {"retries": 3},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(send, options):
    with pytest.raises(InvalidJob, match=next(iter(options))):
        send.options(**options)


def test_options_leave_the_original_task_alone(send):
    assert send.options(priority=3).options(attempts=2).enqueue("a").priority == 3
    assert send.enqueue("a").priority == 0


def test_two_functions_cannot_share_a_name(inline, send):
    with pytest.raises(InvalidJob, match="Two tasks"):
        inline.task(name="send")(lambda: None)


@pytest.mark.parametrize("url", ["postgres://me:secret@127.0.0.1/db", "jobs.db", "sqlite:///:memory:"])
def test_a_url_that_is_no_store_is_refused_without_its_password(url):
    with pytest.raises(StoreError) as refusal:
        Queue(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "secret", ["redis://me:a@b?c@host/0?name=mail", "redis://host/0?password=a@b&name=mail&ssl_password=c"]
)
def test_a_queues_location_names_it_and_has_no_password(secret):
    assert Queue(secret).location == "redis://host/0?name=mail"


def test_a_time_given_for_one_call_replaces_the_tasks_delay(tmp_path):
    later = Queue(f"sqlite:///{tmp_path}/jobs.db").named("a").options(delay=60)
    assert later.options(run_at=1).enqueue().state == "queued"


def test_making_a_queue_loads_no_driver_and_writes_no_file(tmp_path):
    code = "import sys, prefork.jobs as j; j.Queue(); print({'apsw', 'redis', 'asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"set()\n"
    assert list(tmp_path.iterdir()) == []


def test_backoff_is_fixed_or_grows_to_its_cap():
    assert [Backoff.fixed(7200).after(n) for n in (1, 9)] == [7200, 7200]
    assert [Backoff.exponential(2, cap=10).after(n) for n in (1, 2, 3, 4, 10**6)] == [2, 4, 8, 10, 10]
    assert all(5 <= Backoff.exponential(10, jitter=0.5).after(1) <= 10 for _ in range(50))


@pytest.mark.parametrize(("attempts", "errors", "crashes"), [(None, 1, 3), (1, 1, 1), (5, 5, 5)])
def test_without_attempts_an_error_is_final_but_a_crash_is_not(attempts, errors, crashes):
    claims = [Claim("", "", "", n, rules.AttemptPolicy(attempts).encode(), "") for n in range(1, 9)]
    assert next(c.attempt for c in claims if rules.failed(c, "").state == "failed") == errors
    assert next(c.attempt for c in claims if rules.crashed(c, "").state == "failed") == crashes


def test_inline_runs_every_attempt_at_once_with_progress_and_log(inline):
    @inline.task(attempts=3, backoff=3600, delay=3600)
    def flaky():
        job = current_job()
        job.log("attempt %d", job.attempt)
        for done in range(1, 4):
            job.progress(done, 4, f"step {done}")
        raise OSError("no route")

    job = flaky.enqueue()
    assert (job.state, job.progress, job.message, job.error) == ("failed", 75, "step 3", "OSError: no route")
    assert job.log() == ["attempt 1", "attempt 2", "attempt 3"]
    assert 'raise OSError("no route")' in job.traceback and "execute.py" not in job.traceback


def test_a_result_that_cannot_be_stored_fails_without_another_run(inline):
    job = inline.task(name="odd", attempts=3)(lambda: {1, 2}).enqueue()
    with pytest.raises(JobFailed, match=r"result cannot be stored.*set"):
        job.wait()
    assert job.attempts == 1


def test_a_task_called_directly_may_still_report(inline):
    @inline.task
    def plain():
        current_job().progress(1, 2)
        current_job().log("ignored")
        return bool(current_job())

    assert (plain(), plain.enqueue().result) == (False, True)


def test_async_code_can_enqueue_and_await_async_tasks(inline):
    @inline.task
    async def whoami():
        await asyncio.sleep(0)
        return current_job().id

    async def main():
        jobs = [await whoami.aenqueue(), *await whoami.aenqueue_many([()]), whoami.enqueue()]
        assert [await job.await_result(5) for job in jobs] == [job.id for job in jobs]
        assert await inline.aget(jobs[0].id) == jobs[0]

    asyncio.run(main())


def test_the_inline_block_leaves_the_real_store_untouched(tmp_path):
    queue = Queue(f"sqlite:///{tmp_path}/jobs.db")
    inner = queue.task(name="inner")(lambda: 20)
    outer = queue.task(name="outer")(lambda: inner.enqueue().wait() + 1)
    with queue.inline():
        assert outer.enqueue().result == 21
        assert queue.counts()["complete"] == 2
    assert list(tmp_path.iterdir()) == []
    assert outer.enqueue().state == "queued"


def test_a_factory_cannot_make_two_tasks_of_one_name_but_a_module_may_be_run_twice(inline):
    def make(channel):
        return inline.task(name="notify")(lambda: channel)

    make("mail")
    with pytest.raises(InvalidJob, match="Two tasks"):
        make("sms")
    for _ in range(2):
        exec(compile("@queue.task\ndef ping(): pass", "script.py", "exec"), {"queue": inline})


def test_a_task_chooses_which_errors_are_worth_another_attempt(inline):
    errors = {"slow": TimeoutError("slow"), "bug": KeyError("bug"), "hopeless": Fail("No such user")}

    @inline.task(attempts=4, retry_on=(TimeoutError, Fail))
    def fetch(name):
        raise errors[name]

    jobs = [fetch.enqueue(name) for name in errors]
    assert [(job.state, job.attempts) for job in jobs] == [("failed", 4), ("failed", 1), ("failed", 1)]
    assert jobs[2].error == "No such user"


@pytest.mark.parametrize(
    ("errors", "state", "runs", "error"),
    [
        ([Retry(), Retry(after=5)], "complete", 4, ""),
        (
            [Retry(), TimeoutError(), ExceptionGroup("inner", [Fail("No such user")])],
            "failed",
            1,
            "No such user",
        ),
        ([Retry(), TimeoutError()], "failed", 2, "ExceptionGroup"),
        ([TimeoutError(), KeyError()], "failed", 1, "ExceptionGroup"),
    ],
)
def test_what_is_raised_in_a_task_group_means_what_it_does_outside(inline, errors, state, runs, error):
    begun = []

    async def throw(exception):
        raise exception

    @inline.task(attempts=2, retry_on=TimeoutError)
    async def fan_out():
        begun.append(True)
        async with asyncio.TaskGroup() as group:
            for exception in errors if len(begun) < 4 else ():
                group.create_task(throw(exception))

    job = fan_out.enqueue()
    assert (job.state, len(begun), (job.error or "").partition(":")[0]) == (state, runs, error)


def test_around_hooks_nest_see_the_error_and_share_the_jobs_context(inline):
    seen, user = [], contextvars.ContextVar("user")

    @inline.around
    def outer(job):
        user.set(job.task)
        try:
            yield
        except KeyError:
            seen.append("outer saw it")
            raise

    @inline.around
    def inner():
        try:
            yield
        finally:
            seen.append("inner")

    @inline.task
    async def work():
        seen.append(user.get())
        raise KeyError

    assert work.enqueue().state == "failed"
    assert seen == ["work", "inner", "outer saw it"]


def test_extra_positional_arguments_are_not_taken_for_named_ones(tmp_path):
    add = Queue(f"sqlite:///{tmp_path}/jobs.db").task(name="add", unique=True)(lambda first=0, *more: None)
    assert len({add.enqueue(0, 1), add.enqueue(1), add.enqueue(first=1), add.enqueue(0), add.enqueue()}) == 3
