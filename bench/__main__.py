"""Measures prefork beside other servers."""

import fnmatch

import click

from bench import report, results, runner
from bench.processes import prepare
from bench.rounds import Effort


@click.group(help=__doc__)
def main() -> None:
    prepare()


def _measure(package: str, patterns: tuple[str, ...], seconds: float | None, rounds: int | None) -> list[str]:
    suite = results.load_suite(package)
    names: list[str] = []
    for pattern in patterns or ("*",):
        if not (matches := fnmatch.filter(suite.measurements, pattern)):
            raise click.UsageError(
                f"Nothing is named {pattern}. Choose from {', '.join(suite.measurements)}."
            )
        names += [name for name in matches if name not in names]
    effort = Effort(seconds or suite.effort.seconds, rounds or suite.effort.rounds)
    return [f"{package} {name}" for name in runner.run(package, suite, names, effort)]


def _finish(failed: list[str]) -> None:
    if failed:
        raise click.ClickException(f"These could not be measured: {', '.join(failed)}.")


_seconds = click.option("--seconds", type=click.FloatRange(0.1), help="Length of one contestant's turn.")
_rounds = click.option("--rounds", type=click.IntRange(1), help="Turns that each contestant takes.")


def _add_suite(package: str) -> None:
    @main.command(package, help=f"Measure and save the {package} suite, or its NAMES (* is a wildcard).")
    @click.argument("names", nargs=-1)
    @_seconds
    @_rounds
    def command(names: tuple[str, ...], seconds: float | None, rounds: int | None) -> None:
        _finish(_measure(package, names, seconds, rounds))


@main.command("all")
@_seconds
@_rounds
def everything(seconds: float | None, rounds: int | None) -> None:
    """Measure every suite, then write the report."""
    failed = [name for package in results.suite_names() for name in _measure(package, (), seconds, rounds)]
    report.publish()
    _finish(failed)


@main.command("report")
def publish() -> None:
    """Write the saved results into docs/benchmarks.md, and draw the charts."""
    report.publish()


for _package in results.suite_names():
    _add_suite(_package)

if __name__ == "__main__":
    main()
