"""ASGI lifespan, under each value of --lifespan."""

import pytest

APPS = """
    import asyncio, sys

    def with_lifespan(lifespan):
        async def app(scope, receive, send):
            if scope["type"] == "lifespan" and lifespan:
                return await lifespan(scope["state"], receive, send)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": scope["state"].get("word", b"none")})
        return app

    unaware = with_lifespan(None)

    @with_lifespan
    async def proper(state, receive, send):
        await receive()
        state["word"] = b"started"
        await send({"type": "lifespan.startup.complete"})
        await receive()
        print("SHUT DOWN")
        await send({"type": "lifespan.shutdown.complete"})

    @with_lifespan
    async def returns(state, receive, send):
        pass

    @with_lifespan
    async def raises(state, receive, send):
        await receive()
        raise LookupError("no database")

    @with_lifespan
    async def fails(state, receive, send):
        await receive()
        await send({"type": "lifespan.startup.failed", "message": "no database"})

    @with_lifespan
    async def exits(state, receive, send):
        await receive()
        sys.exit("no database")

    @with_lifespan
    async def cancels(state, receive, send):
        await receive()
        task = asyncio.create_task(asyncio.sleep(600))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        task.cancel()
        await task

    @with_lifespan
    async def raises_meanwhile(state, receive, send):
        await receive()
        await send({"type": "lifespan.startup.complete"})
        raise LookupError("no database")

    @with_lifespan
    async def raises_at_last(state, receive, send):
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        raise LookupError("no database")
"""


@pytest.fixture(autouse=True)
def apps(write):
    write("apps.py", APPS)


@pytest.mark.parametrize(("mode", "word"), [("auto", "started"), ("on", "started"), ("off", "none")])
def test_it_runs_unless_it_is_off(serve, mode, word):
    server = serve("apps:proper", "--lifespan", mode)
    assert (server.ask().text, server.stop()) == (word, 0)
    assert ("SHUT DOWN" in server.log) == (mode != "off")


@pytest.mark.parametrize(
    "app", ["unaware", "returns", "cancels", "raises", "raises_meanwhile", "raises_at_last"]
)
def test_an_app_that_does_not_say_it_has_failed_is_served_and_stops_promptly(serve, app):
    server = serve(f"apps:{app}", "--graceful-timeout", 600)
    assert (server.ask().status, server.stop()) == (200, 0)
    told = int(app.startswith("raises"))
    assert server.log.count("Traceback") == server.log.count("LookupError: no database") == told


@pytest.mark.parametrize(
    ("app", "mode", "cause"),
    [
        ("fails", "auto", "no database"),
        ("exits", "auto", "no database"),
        ("raises", "on", "no database"),
        ("unaware", "on", "sent 'http.response.start'"),
    ],
)
def test_a_failed_startup_stops_the_server_with_its_cause(serve, app, mode, cause):
    server = serve(f"apps:{app}", "--lifespan", mode, wait=False)
    assert server.wait() != 0 and cause in server.log
