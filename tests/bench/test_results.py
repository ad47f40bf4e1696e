import pytest

from bench import report, results, runner
from bench.lineup import rows
from bench.processes import BenchError
from bench.results import Row, Suite
from bench.rounds import Effort, alternate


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
    figures = iter([111, 222, 999])

    def broken(effort):
        raise BenchError("no server")

    def curve(effort):
        return [Row("Goodput, WSGI", "%", next(figures), {"peer": 200}, times=2, x=1.5)]

    def one_peer_missing(effort):
        taken = alternate(
            {"prefork": 333, "absent": 0, "peer": 444}, 3, lambda ms: {"ms": ms or broken(effort)}
        )
        return rows("Steady", "ms", taken, "ms")

    suite = Suite("Serving", "The method.", {"broken": broken, "curve": curve, "steady": one_peer_missing})
    page = tmp_path / "benchmarks.md"
    page.write_text(report.PAGE.read_text())
    monkeypatch.setattr(results, "SAVED", tmp_path / "saved")
    monkeypatch.setattr(results, "load_suite", lambda name: suite)
    monkeypatch.setattr(report, "PAGE", page)
    monkeypatch.setattr(charts, "DIRECTORY", tmp_path / "charts")
    for package in results.PUBLISHED:
        report.replace_part(package, f"Old table of {package}")

    assert runner.run("overload", suite, list(suite.measurements), Effort(1, 1)) == ["broken"]
    assert runner.run("overload", suite, ["curve"], Effort(1, 1)) == []
    assert runner.run("overload", suite, ["curve"], Effort(1, 1, only=("prefork",))) == []
    for package in results.PUBLISHED:
        report.publish(package)

    text = page.read_text()
    assert "Old table of overload" not in text and text.count("Old table") == len(results.PUBLISHED) - 1
    assert "| Goodput, WSGI, % | 222 | peer 200 | 1.11x |" in text
    assert "| Steady, ms | 333 | peer 444 | 1.33x |" in text and "absent from steady" in text
    assert "| The measurement broken failed |" in text
    assert [path.name for path in charts.DIRECTORY.iterdir()] == ["overload.svg"]
