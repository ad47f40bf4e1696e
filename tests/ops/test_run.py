"""`prefork.run`, where `uvicorn.run` stood."""

import sys

import pytest

from tests.support import until

SCRIPT = """
import sys
import prefork

def create(word):
    return lambda request: word

app = create("one")

if __name__ == "__main__":
    {}
    print("after the run")
"""


@pytest.fixture
def script(launch, write):
    def script(call, *arguments):
        write("main.py", SCRIPT.format(call))
        return launch("main.py", *arguments, command=[sys.executable])

    return script


@pytest.mark.parametrize(
    "call, answer",
    [
        ("prefork.run('main:app', host='127.0.0.1', port=0, workers=2)", "one"),
        ("prefork.run(app, port=0, workers=2)", "one"),
        ("prefork.run(create(sys.argv[1]), port=0, workers=1)", "given"),
        ("prefork.run(create(sys.argv[1]), port=0, workers=1, preload=True)", "given"),
        ("import library; library.serve()", "library"),
        ("import library; prefork.run(library.make, factory=True, port=0, workers=1)", "library"),
        (
            "prefork.run('inner:app', app_dir='src', port=0, workers=1, log_config=None, log_level=20)",
            "inner",
        ),
    ],
)
def test_it_serves_until_it_is_stopped_and_then_returns(script, write, call, answer):
    write("src/inner.py", "app = lambda request: 'inner'")
    write(
        "library.py",
        """
        import prefork
        app = lambda request: "library"
        def make(): return app
        def serve(): prefork.run(app, port=0, workers=1)
        """,
    )
    server = script(call, "given").wait_listening()
    assert server.ask().text == answer
    assert server.stop() == 0
    assert server.log.count("after the run") == 1


@pytest.mark.parametrize("app", ["'main:app'", "app"])
def test_reload_follows_the_script(script, write, app):
    server = script(call := f"prefork.run({app}, port=0, reload=True)").wait_listening()
    assert len(server.workers()) == 1
    write("main.py", SCRIPT.format(call).replace("one", "two"))
    until(lambda: server.ask().text == "two")


@pytest.mark.parametrize(
    "call, cause",
    [
        ("prefork.run(app, prot=0)", "Did you mean 'port'?"),
        ("prefork.run(app, port=0, limit_concurrency=5)", "--max-queue"),
        ("prefork.run('main:ap', port=0)", "Did you mean 'main:app'?"),
        ("import library", "no module has this one"),
    ],
)
def test_a_mistake_ends_the_program_with_a_sentence(script, write, call, cause):
    write("library.py", "import prefork; prefork.run(lambda request: '', port=0)")
    program = script(call)
    assert program.wait() == 1
    assert cause in program.log and "Traceback" not in program.log


def test_a_program_that_is_not_a_file_can_hand_over_an_app_that_it_has_imported(launch):
    program = "import prefork, sample; prefork.run(sample.wsgi, port=0, workers=1)"
    assert launch("-c", program, command=[sys.executable]).wait_listening().ask().status == 200
