"""Measures each target of the job queue on both stores, and prints a Markdown table."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator

import click

from bench.jobs import depth, kills
from bench.jobs.stores import STORES, fresh
from bench.jobs.trial import BULK, DRAIN, IDLE, LAG, SINGLE
from bench.processes import ROOT, BenchError, prepare
from bench.rounds import Figures, alternate
from bench.tables import cell, markdown

# Each gets about as many jobs as it drains in a second.
CONTESTANTS = {
    "SQLite": {"prefork": 30_000, "huey": 3000},
    "Redis": {"prefork": 30_000, "huey": 3000, "Dramatiq": 2000, "RQ": 400},
}
HEADINGS = ["Work", "Store", "prefork", "Peers", "Ratio", "Target", "Met"]
Row = list[str]


def trial(store: str, name: str) -> Figures:
    with fresh(store) as url:
        command = [
            sys.executable,
            "-m",
            "bench.jobs.trial",
            f"on_{name.lower()}",
            str(CONTESTANTS[store][name]),
        ]
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"BENCH_STORE": url}, capture_output=True, text=True
        )
    if done.returncode:
        raise BenchError(f"The trial of {name} on {store} failed:\n{done.stderr}")
    return dict(json.loads(done.stdout))


def verdict(met: bool) -> str:
    return "yes" if met else "NO"


def speed_rows(store: str, rounds: int) -> Iterator[Row]:
    peers = alternate({name: name for name in CONTESTANTS[store]}, rounds, lambda name: trial(store, name))
    ours = peers.pop("prefork")

    def row(work: str, figure: str, *judgement: str) -> Row:
        theirs = ", ".join(f"{name} {cell(figures[figure])}" for name, figures in peers.items())
        return [work, store, cell(ours[figure]), theirs, *judgement]

    for work, figure, target in (
        ("Drain, results stored, jobs/s", DRAIN, 3),
        ("Enqueue one at a time, jobs/s", SINGLE, 1),
        ("Enqueue in bulk, jobs/s", BULK, 5),
    ):
        ratio = ours[figure] / max(figures[figure] for figures in peers.values())
        yield row(work, figure, f"{ratio:.2f}x", f"{target}x", verdict(ratio >= target))
    yield row("Enqueue to start when idle, median ms", LAG, "", "under 2", verdict(ours[LAG] < 2))
    yield row("Idle workers, % of a core", IDLE, "", "", "")


def depth_rows(store: str, jobs: int) -> Iterator[Row]:
    figures = depth.measure(store, jobs)
    deep, shallow, page = figures["deep"]["claims"], figures["shallow"]["claims"], figures["deep"]["page"]
    rates = f"{cell(deep)} ({cell(shallow)} with {depth.SHALLOW:,})"
    ratio = deep / shallow
    yield [f"Claims/s with {jobs:,} stored", store, rates, "", f"{ratio:.2f}x", "0.8x", verdict(ratio >= 0.8)]
    yield [
        f"Slowest page with {jobs:,} stored, ms",
        store,
        cell(page),
        "",
        "",
        "under 100",
        verdict(page < 100),
    ]


def kill_rows(store: str) -> Iterator[Row]:
    figures = kills.measure(store)
    work = f"{kills.JOBS:,} jobs through {figures['kills']:.0f} kills"
    outcome = f"{figures['lost']:.0f} lost, {figures['stuck']:.0f} stuck"
    yield [work, store, outcome, "", "", "none", verdict(not figures["lost"] and not figures["stuck"])]


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["speed", "depth", "kills"]))
@click.option(
    "--store", "stores", multiple=True, default=STORES, type=click.Choice(STORES, case_sensitive=False)
)
@click.option("--rounds", default=3, show_default=True, help="Turns that each contestant takes.")
@click.option("--stored", default=1_000_000, show_default=True, help="Jobs in the very full store.")
def main(parts: tuple[str, ...], stores: tuple[str, ...], rounds: int, stored: int) -> None:
    prepare()
    rows: list[Row] = []
    for store in stores:
        measures = {
            "speed": speed_rows(store, rounds),
            "depth": depth_rows(store, stored),
            "kills": kill_rows(store),
        }
        for part in parts or measures:
            click.echo(f"{store}: {part}", err=True)
            rows += measures[part]
    click.echo(markdown(HEADINGS, rows))


if __name__ == "__main__":
    main()
