import pytest

from bench import report, results, runner
from bench.processes import BenchError
from bench.results import Row, Suite
from bench.rounds import Effort


@pytest.mark.parametrize(
    ("row", "ratio", "met"),
    [
        (Row("", "", 30, {"a": 10, "b": 20}, times=1.5), "1.50x", True),
        (Row("", "", 1999, {"a": 1000}, times=2), "1.99x", False),
        (Row("", "", 5, {"a": 10, "b": 20}, lower=True, times=2), "2.00x", True),
        (Row("", "", 5, {"a": 10}, lower=True, times=2, limit=4), "2.00x", False),
        (Row("", "", 30, {"a": 10}, times=2, beside={"b": 90}), "3.00x", True),
        (Row("", "", 30, {"a": 10}, times=2, errors=1), "3.00x", False),
        (Row("", "", 0, {"a": 10}, lower=True, limit=0), "", True),
        (Row("", "", 30, times=2), "", False),
        (Row("", "", 30), "", None),
    ],
)
def test_a_row_is_judged_against_the_best_peer(row, ratio, met):
    assert (report.ratio(row), row.met) == (ratio, met)


def test_a_failure_stops_nothing_and_a_rerun_replaces_only_its_own_rows(tmp_path, monkeypatch):
    charts = pytest.importorskip("bench.charts", reason="needs the bench extra")
    figures = iter([111, 222])

    def broken(effort):
        raise BenchError("no server")

    suite = Suite(
        "Serving",
        "The method.",
        {
            "broken": broken,
            "asgi": lambda effort: [Row("Hello", "requests/s", next(figures), {"peer": 200}, times=2)],
            "steady": lambda effort: [Row("Steady", "ms", 333, lower=True, limit=400)],
        },
    )
    page = tmp_path / "benchmarks.md"
    page.write_text(f"Introduction\n{report.MARKER}\nOld tables")
    monkeypatch.setattr(results, "SAVED", tmp_path / "saved")
    monkeypatch.setattr(results, "suite_names", lambda: ["speed"])
    monkeypatch.setattr(results, "load_suite", lambda name: suite)
    monkeypatch.setattr(report, "PAGE", page)
    monkeypatch.setattr(charts, "DIRECTORY", tmp_path / "charts")

    assert runner.run("speed", suite, list(suite.measurements), Effort(1, 1)) == ["broken"]
    assert runner.run("speed", suite, ["asgi"], Effort(1, 1)) == []
    report.publish()

    text = page.read_text()
    assert text.startswith("Introduction") and "Old tables" not in text
    assert "| asgi | Hello, requests/s | 222 | peer 200 | 1.11x | 2x | NO |" in text
    assert "| 333 |" in text and "| broken | The measurement failed |" in text
    assert "1 of 3 targets are met" in text
    assert sorted(path.name for path in charts.DIRECTORY.iterdir()) == ["headline.svg", "speed.svg"]
