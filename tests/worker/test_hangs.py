"""A request that outlasts --timeout is interrupted where it stands, and its client still gets 503."""

import pytest

from tests.support import is_gone, request_bytes, until

APP = """
    import asyncio, atexit, socket, time
    import sentry_sdk

    def on_event(event, hint):
        [*_, error] = event["exception"]["values"]
        print("REPORTED", error["type"], *(each["function"] for each in error["stacktrace"]["frames"]))

    # `on_event` returns None, so nothing is sent.
    sentry_sdk.init(
        "http://key@127.0.0.1:1/1", before_send=on_event, auto_enabling_integrations=False,
        send_client_reports=False, auto_session_tracking=False,
    )
    atexit.register(print, "EXITED")

    def sleeps():
        time.sleep(600)

    def spins():
        while True: pass

    def reads():
        ours, theirs = socket.socketpair()
        ours.makefile("rb").read()

    def retries():
        while True:
            try:
                time.sleep(0.3)
            except Exception:
                pass

    def tidies_slowly():
        try:
            spins()
        finally:
            time.sleep(1.5)
            print("TIDIED")

    def plain(request):
        try:
            globals()[request.path[1:]]()
        except BaseException:
            sentry_sdk.capture_exception()
            raise
        finally:
            print("FINALLY")

    async def on_loop(request):
        await asyncio.sleep(0)
        plain(request)

    def wrapped(kind):
        if kind == "flask":
            import flask
            from sentry_sdk.integrations.wsgi import SentryWsgiMiddleware as Middleware
            app = flask.Flask(__name__)
            app.get("/sleeps")(sleeps)
        else:
            from sentry_sdk.integrations.asgi import SentryAsgiMiddleware as Middleware
            async def app(scope, receive, send):
                if scope["type"] == "http":
                    sleeps()
        return Middleware(app)
"""


@pytest.fixture
def hang(serve, write):
    def hang(app, threads, where):
        write("app.py", APP)
        server = serve(f"app:{app}", "--timeout", "500ms", "--threads", threads)
        [worker] = server.workers()
        with server.connect() as client:
            assert client.ask(f"/{where}").status == 503
            assert client.rest() == b""
        until(lambda: is_gone(worker))
        return server

    return hang


@pytest.mark.parametrize(
    ("app", "threads", "where", "error"),
    [
        ("plain", 1, "sleeps", "RequestTimeout"),
        ("plain", 2, "spins", "RequestTimeout"),
        ("plain", 2, "reads", "RequestTimeout"),
        ("on_loop", 1, "sleeps", "LoopBlocked"),
        ("on_loop", 1, "retries", "RequestTimeout"),
    ],
)
def test_reporters_and_finally_blocks_run_and_the_worker_exits_by_itself(hang, app, threads, where, error):
    server = hang(app, threads, where)
    for line in (f"REPORTED {error} .* {where}", "FINALLY", "EXITED"):
        server.wait_log(line)


@pytest.mark.parametrize("kind", ["flask", "asgi"])
def test_sentry_s_middleware_sees_the_interruption(hang, kind):
    hang(f"wrapped('{kind}')", 1, "sleeps").wait_log("REPORTED .* sleeps")


def test_cleaning_up_is_not_interrupted_in_its_turn(hang):
    hang("plain", 1, "tidies_slowly").wait_log("TIDIED")


def test_a_thread_that_nothing_can_wake_is_reported_and_killed(hang):
    server = hang("plain", 2, "sleeps")
    server.wait_log("REPORTED RequestTimeout .* sleeps")
    assert "FINALLY" not in server.log


def test_a_loop_that_runs_task_after_task_is_not_stuck_however_long_one_turn_takes(serve, write):
    source = """
        import asyncio, time
        async def step():
            time.sleep(0.05)
        async def app(request):
            await asyncio.gather(*(step() for _ in range(60)))
            return "done"
    """
    write("app.py", source)
    server = serve("app:app", "--timeout", "1.5s")
    with server.connect() as client:
        assert client.send(request_bytes()).read().text == "done"
    assert "stuck" not in server.log
