"""Each request has a real task of its own, which begins at once."""

import asyncio
import contextvars
import weakref

import anyio
import pytest
import uvloop

from prefork.adapters.tasks import Tasks


def run_all(*functions, apart=False):
    """Start each from a plain callback, as a lane does, and return their results."""

    async def main():
        loop = asyncio.get_running_loop()
        runner, outcomes = Tasks(loop), [loop.create_future() for _ in functions]

        async def record(function, outcome):
            try:
                outcome.set_result(await function())
            except BaseException as error:
                outcome.set_result(type(error))

        for function, outcome in zip(functions, outcomes, strict=True):
            loop.call_soon(runner.start, record(function, outcome))
            if apart:
                await outcome
                await asyncio.sleep(0)
        return [await each for each in outcomes]

    return uvloop.run(main())


@pytest.fixture(params=[False, True], ids=["in one turn", "one after another"])
def run(request):
    return lambda *functions: run_all(*functions, apart=request.param)


async def plain():
    await asyncio.sleep(0.001)
    return "done"


def test_the_task_is_the_same_before_and_after_a_suspension(run):
    async def check():
        task = asyncio.current_task()
        await asyncio.sleep(0)
        return isinstance(task, asyncio.Task) and task is asyncio.current_task()

    assert run(check, check) == [True, True]


def test_a_task_that_was_kept_is_not_used_again(run):
    strong, weak = [], weakref.WeakKeyDictionary()

    async def keep():
        strong.append(asyncio.current_task())

    async def keep_weakly():
        weak[asyncio.current_task()] = 1

    async def is_fresh():
        return asyncio.current_task() not in [*strong, *weak]

    assert run(is_fresh, keep, is_fresh, keep_weakly, is_fresh)[::2] == [True] * 3


def test_a_done_callback_is_called(run):
    called = []

    async def register():
        asyncio.current_task().add_done_callback(called.append)

    run(register, plain)
    assert len(called) == 1


def test_a_cancellation_reaches_only_the_request_that_made_it(run):
    async def cancel_and_return():
        asyncio.current_task().cancel()

    async def cancel_and_wait():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    assert run(cancel_and_return, plain, cancel_and_wait, plain) == [
        None,
        "done",
        asyncio.CancelledError,
        "done",
    ]


def test_timeouts_entered_before_the_first_suspension_work(run):
    async def with_asyncio():
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    async def with_anyio():
        with anyio.fail_after(0.001):
            await anyio.sleep_forever()

    assert run(with_asyncio, with_anyio, plain) == [TimeoutError, TimeoutError, "done"]


def test_two_requests_can_await_one_future():
    shared = []

    async def wait():
        shared.append(shared[0] if shared else asyncio.ensure_future(plain()))
        return await shared[-1]

    assert run_all(wait, wait) == ["done", "done"]


def test_a_context_variable_lasts_for_its_request_only(run):
    variable = contextvars.ContextVar("variable", default=0)

    async def count():
        token = variable.set(variable.get() + 1)
        await asyncio.sleep(0)
        value = variable.get()
        variable.reset(token)
        variable.set(9)
        return value

    assert run(count, count) == [1, 1]


def test_nothing_that_is_set_on_a_task_reaches_the_next(run):
    async def mark():
        task = asyncio.current_task()
        found = (getattr(task, "user", None), task.get_name() == "ada", task.cancelling())
        task.user = "ada"
        task.set_name("ada")
        task.cancel()
        return found

    assert run(mark, mark, mark) == [(None, False, 0)] * 3


@pytest.mark.parametrize("make_loop", [uvloop.new_event_loop, asyncio.SelectorEventLoop])
@pytest.mark.parametrize("with_factory", [False, True])
def test_the_first_step_is_taken_at_once_in_a_task_of_the_apps_factory(make_loop, with_factory):
    seen = []

    def factory(loop, coroutine, **options):
        task = asyncio.Task(coroutine, loop=loop, **options)
        task.made_by_the_app = True
        return task

    async def work():
        seen.append(hasattr(asyncio.current_task(), "made_by_the_app"))

    with asyncio.Runner(loop_factory=make_loop) as runner:
        loop = runner.get_loop()
        loop.set_task_factory(factory if with_factory else None)
        loop.call_soon(lambda: (Tasks(loop).start(work()), seen.append("returned"), loop.stop()))
        loop.run_forever()
    assert seen == [with_factory, "returned"]
