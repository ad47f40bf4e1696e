import http.client
import re
import subprocess
import sys

from bench.processes import ROOT
from bench.servers import Launch, Server, request


def test_the_classic_experiment_reports_both_runs_through_a_reload_and_a_kill():
    command = [
        sys.executable,
        "-m",
        "bench",
        "classic",
        "-c",
        "8",
        "-d",
        "2",
        "-w",
        "2",
        "--reload",
        "1",
        "--kill",
        "1",
    ]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "prefork, 1 worker" in output and "prefork, 2 workers" in output
    runs = re.findall(r"Shares by pid: \d+ .*?([\d,]+) served, (\d+) errors", output, re.DOTALL)
    assert [int(errors) <= 1 for _, errors in runs] == [True, True]


def test_the_crashing_example_is_replaced_after_it_crashes():
    def answers(server):
        while True:
            try:
                yield server.fetch(request())[1]
            except (ConnectionError, http.client.HTTPException):
                yield None

    with Server(Launch("prefork", "examples.crashing:handler")) as server:
        server.wait_answering()
        stream = answers(server)
        first = next(filter(None, stream))
        assert next(answer for answer in stream if answer != first) is None
        assert re.fullmatch(rb"Hello from \d+\n", second := next(filter(None, stream)))
        assert second != first
