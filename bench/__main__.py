"""Measures prefork beside other servers.

With no command, runs the classic cluster experiment: a CPU-bound handler on one worker, then on all CPUs.
"""

import fnmatch
import random
from pathlib import Path
from typing import Any

import click

from bench import report, results, runner, wrk
from bench.classic import experiment
from bench.processes import ALL_CPUS, BenchError, prepare
from bench.rounds import Effort
from bench.servers import HOST
from bench.soak import trial
from bench.tables import console, show
from bench.visitors import Visitors


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        prepare()
        try:
            return super().invoke(context)
        except BenchError as error:
            raise click.ClickException(str(error)) from None


_COUNT = click.IntRange(1)


@click.group(
    cls=_Commands, help=__doc__, invoke_without_command=True, context_settings={"show_default": True}
)
@click.option(
    "-c", "--connections", default=200, type=_COUNT, help="Clients, each with one request at a time."
)
@click.option("-d", "--seconds", default=10, type=_COUNT, help="Length of each run.")
@click.option("-w", "--workers", default=len(ALL_CPUS), type=_COUNT, help="Workers in the second run.")
@click.option("--reload", "reloads", default=0, type=click.IntRange(0), help="Reloads during each run.")
@click.option("--kill", "kills", default=0, type=click.IntRange(0), help="Workers to kill during each run.")
@click.option("--peers", is_flag=True, help="Also run gunicorn, uvicorn and granian.")
@click.option("--locust", is_flag=True, help="Have locust make the load.")
@click.pass_context
def main(context: click.Context, /, **options: Any) -> None:
    if context.invoked_subcommand is None:
        plan = experiment.Plan(**options)
        if plan.locust and (plan.reloads or plan.kills):
            raise click.UsageError("--reload and --kill need the built-in client. Leave out --locust.")
        experiment.run(plan)


def _measure(
    package: str,
    patterns: tuple[str, ...],
    seconds: float | None,
    rounds: int | None,
    only: tuple[str, ...] = (),
) -> list[str]:
    suite = results.load_suite(package)
    names: list[str] = []
    for pattern in patterns or ("*",):
        if not (matches := fnmatch.filter(suite.measurements, pattern)):
            raise click.UsageError(
                f"Nothing is named {pattern}. Choose from {', '.join(suite.measurements)}."
            )
        names += [name for name in matches if name not in names]
    effort = Effort(seconds or suite.effort.seconds, rounds or suite.effort.rounds, only)
    return [f"{package} {name}" for name in runner.run(package, suite, names, effort)]


def _finish(failed: list[str]) -> None:
    if failed:
        raise click.ClickException(f"These could not be measured: {', '.join(failed)}.")


_seconds = click.option("--seconds", type=click.FloatRange(0.1), help="Length of one contestant's turn.")
_rounds = click.option("--rounds", type=_COUNT, help="Turns that each contestant takes.")


def _add_suite(package: str) -> None:
    @main.command(package, help=f"Measure and save the {package} suite, or its NAMES (* is a wildcard).")
    @click.argument("names", nargs=-1)
    @_seconds
    @_rounds
    @click.option("--only", multiple=True, metavar="SERVER", help="Run just these, and save nothing.")
    def command(names: tuple[str, ...], **effort: Any) -> None:
        _finish(_measure(package, names, **effort))


@main.command()
@click.argument("port", type=click.IntRange(1, 65535))
@click.option("--seconds", default=5.0, type=click.FloatRange(0.1, 600), help="Length of the run.")
@click.option("--connections", default=64, type=_COUNT, help="Clients, each with one request at a time.")
@click.option("--path", default=Visitors().path, help="What they ask for.")
def load(port: int, path: str, **options: Any) -> None:
    """Send the varied load to a server of your own on loopback, such as one under a profiler."""
    run = wrk.run(None, f"http://{HOST}:{port}", Visitors(path), **options)
    console.print(f"{run.served:,} served, {run.rate:,.0f} a second, {run.errors:,} errors")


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


@main.command()
@click.argument("interfaces", nargs=-1, type=click.Choice(["wsgi", "asgi"]))
@click.option("--seconds", default=1200.0, type=click.FloatRange(1), help="Length of each interface's run.")
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="By default a new one.")
@click.option("--rate", default=1000.0, type=click.FloatRange(10), help="Requests a second, between rushes.")
@click.option("--pause", default=2.0, type=click.FloatRange(0), help="Mean seconds between disturbances.")
@click.option("--threads", default=1, type=_COUNT, help="Threads in each WSGI worker.")
@click.option("--jobs/--no-jobs", default=True, help="Have some of the requests enqueue jobs.")
@click.option("--log", type=click.Path(dir_okay=False, path_type=Path), help="Keep the server's log here.")
def soak(interfaces: tuple[str, ...], **options: Any) -> None:
    """Check every request and job while the server is reloaded, scaled, killed and stalled."""
    faults = 0
    for interface in interfaces or ("wsgi", "asgi"):
        console.print(title := f"Soak of {interface.upper()} with seed {options['seed']}")
        record = trial.run(trial.Plan(interface, **options))
        show(title, ["", "Count"], [*sorted(record.counts.items()), ("faults", len(record.faults))])
        for fault in record.faults[:50]:
            console.print(fault, style="red", soft_wrap=True)
        faults += len(record.faults)
    if faults:
        raise click.ClickException(f"The soak found {faults:,} faults.")


for _package in results.suite_names():
    _add_suite(_package)

if __name__ == "__main__":
    main()
