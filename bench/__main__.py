"""Measures prefork beside other servers.

With no command, measures everything, and writes the tables of docs/benchmarks.md and its charts.
"""

import compileall
import fnmatch
import multiprocessing
import random
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click

from bench import report, results, runner, wrk
from bench.classic import experiment
from bench.lineup import INTERFACES
from bench.processes import ALL_CPUS, ROOT, BenchError, prepare
from bench.rounds import Effort
from bench.servers import HOST
from bench.soak import trial
from bench.tables import console, show
from bench.visitors import Visitors

_COUNT = click.IntRange(1)
_FAULTS_SHOWN = 50
_seconds = click.option("--seconds", type=click.FloatRange(0.1), help="Length of one contestant's turn.")
_rounds = click.option("--rounds", type=_COUNT, help="Turns that each contestant takes.")


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        prepare()
        # pip compiles the peers, but not a checkout, which PYTHONDONTWRITEBYTECODE would leave slow to start.
        for package in ("prefork", "bench/apps", "examples"):
            compileall.compile_dir(ROOT / package, quiet=2)
        try:
            return super().invoke(context)
        except BenchError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, help=__doc__, invoke_without_command=True, context_settings={"show_default": True}
)
@_seconds
@_rounds
@click.pass_context
def main(context: click.Context, /, **effort: Any) -> None:
    if context.invoked_subcommand:
        return
    failed, began = [], time.monotonic()
    for package in results.PUBLISHED:
        try:
            failed += _measure(package, (), **effort)
            report.publish(package)
        except Exception:  # even a suite that cannot be imported costs only itself
            console.print(traceback.format_exc(), style="red")
            failed.append(package)
        console.print(f"{(time.monotonic() - began) / 60:.1f} min so far.")
    _finish(failed)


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


def _add_suite(package: str) -> None:
    @main.command(package, help=f"Measure the {package} suite, or its NAMES (* is a wildcard).")
    @click.argument("names", nargs=-1)
    @_seconds
    @_rounds
    @click.option("--only", multiple=True, metavar="SERVER", help="Run just these, and save nothing.")
    @click.option("--publish", is_flag=True, help="Then replace this suite's part of docs/benchmarks.md.")
    def command(names: tuple[str, ...], publish: bool, **effort: Any) -> None:
        if publish and effort["only"]:
            raise click.UsageError("A published figure needs every peer. Leave out --only.")
        failed = _measure(package, names, **effort)
        if publish:
            report.publish(package)
        _finish(failed)


@main.command("report")
def publish() -> None:
    """Write the saved results into docs/benchmarks.md, and draw the charts."""
    for package in results.PUBLISHED:
        report.publish(package)


@main.command()
@click.argument("port", type=click.IntRange(1, 65535))
@click.option("--seconds", default=5.0, type=click.FloatRange(0.1, 600), help="Length of the run.")
@click.option("--connections", default=64, type=_COUNT, help="Clients, each with one request at a time.")
@click.option("--path", default=Visitors().path, help="What they ask for.")
def load(port: int, path: str, **options: Any) -> None:
    """Send the varied load to a server of your own on loopback, such as one under a profiler."""
    run = wrk.run(None, f"http://{HOST}:{port}", Visitors(path), **options)
    console.print(f"{run.served:,} served, {run.rate:,.0f} a second, {run.errors:,} errors")


@main.command()
@click.option(
    "-c", "--connections", default=200, type=_COUNT, help="Clients, each with one request at a time."
)
@click.option("-d", "--seconds", default=10, type=_COUNT, help="Length of each run.")
@click.option("-w", "--workers", default=len(ALL_CPUS), type=_COUNT, help="Workers in the second run.")
@click.option("--reload", "reloads", default=0, type=click.IntRange(0), help="Reloads during each run.")
@click.option("--kill", "kills", default=0, type=click.IntRange(0), help="Workers to kill during each run.")
@click.option("--peers", is_flag=True, help="Also run gunicorn, uvicorn and granian.")
@click.option("--locust", is_flag=True, help="Have locust make the load.")
def classic(**options: Any) -> None:
    """The classic cluster experiment: a CPU-bound handler on one worker, then on all CPUs."""
    plan = experiment.Plan(**options)
    if plan.locust and (plan.reloads or plan.kills):
        raise click.UsageError("--reload and --kill need the built-in client. Leave out --locust.")
    experiment.run(plan)


@main.command()
@click.argument("interfaces", nargs=-1, type=click.Choice(INTERFACES))
@click.option("--seconds", default=1200.0, type=click.FloatRange(1), help="Length of the run.")
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="By default a new one.")
@click.option("--rate", default=250.0, type=click.FloatRange(10), help="Requests a second, between rushes.")
@click.option("--pause", default=2.0, type=click.FloatRange(0), help="Mean seconds between disturbances.")
@click.option("--threads", default=1, type=_COUNT, help="Threads in each WSGI worker.")
@click.option("--jobs/--no-jobs", default=True, help="Have some of the requests enqueue jobs.")
@click.option("--tls", is_flag=True, help="Use TLS, with half of the clients on HTTP/2.")
@click.option("--act", "acts", multiple=True, type=click.Choice(trial.ACTS), help="Play only these.")
@click.option(
    "--logs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Keep the servers' logs here.",
)
def soak(interfaces: tuple[str, ...], acts: tuple[str, ...], **options: Any) -> None:
    """Check every request and job while the server is disrupted and overloaded. The INTERFACES run at once."""
    console.print(f"The seed is {options['seed']}.")
    plans = [
        trial.Plan(each, acts=acts or trial.ACTS, **options)
        for each in dict.fromkeys(interfaces or INTERFACES)
    ]
    faults = 0
    with ProcessPoolExecutor(len(plans), multiprocessing.get_context("spawn"), prepare) as pool:
        for plan, record in zip(plans, pool.map(trial.run, plans), strict=True):
            counts = [*sorted(record.counts.items()), ("faults", len(record.faults))]
            show(f"Soak of {plan.name}", ["", "Count"], counts)
            for fault in record.faults[:_FAULTS_SHOWN]:
                console.print(fault, style="red", soft_wrap=True)
            faults += len(record.faults)
    if faults:
        raise click.ClickException(f"The soak found {faults:,} faults.")


for _package in results.suite_names():
    _add_suite(_package)

if __name__ == "__main__":
    main()
