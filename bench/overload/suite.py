"""The goodput curve.

A point of it takes several times a client's patience, so all the points of a curve, for all the servers, are
taken at once. They can be, because the app holds its worker without using a CPU.
"""

import asyncio
import gc
import random
import resource
from collections.abc import Iterator, Mapping
from functools import partial
from time import perf_counter

import uvloop

from bench.apps.paced import HOLD_SECONDS
from bench.client import Reply, ask_once
from bench.lineup import launch, lineup, peers_in, rows
from bench.processes import ALL_CPUS, BenchError
from bench.results import Row, Suite
from bench.rounds import OURS, Effort, Figures
from bench.servers import Launch, Server, serving
from bench.visitors import SEED, Visitors

METHOD = """
Each request holds a worker, or its event loop, for 50 ms, so two workers can serve 40 a second. Requests
arrive at random times whatever the server does, each on a new connection, from clients that leave when their
patience ends. The load lasts 10 s for a patience of 1 s, and 40 s for 10 s. Goodput is the answers that came in
time during its second half, as a share of that capacity, so at 0.8 times capacity 80% is all of them. Then 10
requests a second go on for 6 s, and latency is normal once all the rest take under 250 ms; 6 s stands for
"not yet". Each figure comes from one run.

All servers have their default limits. A limit that is fitted to the app by hand can do well, as
"granian, tuned" shows with `--backpressure 8 --backpressure-timeout 200`; it is not in the ratio.

![Answers that came in time, against the load](charts/overload.svg)
"""

WORKERS = 2
CAPACITY = round(WORKERS / HOLD_SECONDS)
LOADS = (0.8, 1.5, 3, 5)
TUNED = "granian, tuned"

_PEERS = {"wsgi": ("gunicorn", "granian"), "asgi": ("uvicorn", "granian")}
_TUNING = ("--backpressure", "8", "--backpressure-timeout", "200")
_LOAD_SECONDS = {1: 10, 10: 40}  # by patience
_PROBE_RATE, _PROBE_SECONDS, _NORMAL = 10, 6, 0.25


def _arrivals(rate: int, seconds: int) -> list[float]:
    """Random times, with the same number in each second, so that chance does not change the load."""
    dice = random.Random(SEED)
    return sorted(second + dice.random() for second in range(seconds) for _ in range(rate))


def judge(load: list[Reply], probes: list[Reply], began: float, seconds: float) -> Figures:
    """`probes` were sent after the load, which lasted for `seconds` from `began`."""
    middle, end = began + seconds / 2, began + seconds
    in_time = sum(reply.ok and middle <= reply.ended < end for reply in load)
    late = [probe.began for probe in probes if not probe.ok or probe.ended - probe.began > _NORMAL]
    return {
        "goodput": 100 * in_time / (CAPACITY * seconds / 2),
        "recovery": round(max(late) + 1 / _PROBE_RATE - end, 1) if late else 0,
        "failed": sum(not reply.ok for reply in load),
    }


async def _point(server: Server, times_capacity: float, patience: int) -> Figures:
    requests, seconds = iter(Visitors("/hold")), _LOAD_SECONDS[patience]
    load: list[Reply] = []
    probes: list[Reply] = []

    async def visit(replies: list[Reply], patience: float) -> None:
        replies.append(await ask_once(server.endpoint, next(requests), patience))

    schedule = [(at, load, patience) for at in _arrivals(round(CAPACITY * times_capacity), seconds)]
    schedule += [(seconds + step / _PROBE_RATE, probes, 1) for step in range(_PROBE_RATE * _PROBE_SECONDS)]
    visits, began = set(), perf_counter()
    for at, replies, wait in schedule:
        await asyncio.sleep(began + at - perf_counter())
        visits.add(asyncio.create_task(visit(replies, wait)))
    await asyncio.sleep(_NORMAL)
    for unfinished in visits:
        unfinished.cancel()
    if len(probes) < _PROBE_RATE * _PROBE_SECONDS:  # the last of them are late too
        probes.append(Reply(began + schedule[-1][0], perf_counter(), 0, b""))
    await asyncio.wait(visits)
    return judge(load, probes, began, seconds)


def _curves(wanted: Mapping[str, Launch], patience: int) -> dict[float, dict[str, Figures]]:
    """Each server's figures at each load."""
    needed = len(wanted) * CAPACITY * patience * sum(LOADS) + 500
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < needed:
        raise BenchError(f"The clients need {needed:,.0f} descriptors. Raise `ulimit -Hn`.")
    names = {f"{name} at {load}": (name, load) for load in LOADS for name in wanted}

    async def together(servers: Mapping[str, Server]) -> list[Figures]:
        return await asyncio.gather(*(_point(it, names[key][1], patience) for key, it in servers.items()))

    with serving({key: wanted[name] for key, (name, _) in names.items()}) as servers:
        gc.disable()  # a collection among so many tasks would look like the servers' latency
        try:
            points = uvloop.run(together(servers))
        finally:
            gc.enable()
    curves: dict[float, dict[str, Figures]] = {load: {} for load in LOADS}
    for key, figures in zip(servers, points, strict=True):
        name, load = names[key]
        curves[load][name] = figures
    return curves


def _measure(interface: str, patience: int, effort: Effort) -> Iterator[Row]:
    options = {"workers": WORKERS, "cpus": ALL_CPUS, "default_limits": True}
    wanted = lineup("paced", interface, _PEERS[interface], **options)
    if interface == "wsgi":  # its limit does not see a blocked event loop
        wanted[TUNED] = launch("granian", "paced", interface, flags=_TUNING, **options)
    curves = _curves(effort.pick(wanted), patience)
    setting = f"{interface.upper()}, {patience} s of patience"
    for load, figures in curves.items():
        if own := figures.get(OURS):
            peers = peers_in(figures, "goodput")
            beside = {TUNED: peers.pop(TUNED)} if TUNED in peers else {}
            yield Row(
                f"Goodput at {load:g} times capacity, {setting}",
                "%",
                own["goodput"],
                peers,
                limit=90 if load > 1 else None,
                beside=beside,
                errors=0 if load > 1 else int(own["failed"]),
                x=load,
            )
    worst = {
        name: {"s": max(figures[name]["recovery"] for figures in curves.values() if name in figures)}
        for name in curves[LOADS[-1]]
    }
    beside = {TUNED: worst.pop(TUNED)["s"]} if TUNED in worst else {}
    yield from rows(f"Longest until latency is normal, {setting}", "s", worst, "s", limit=2, beside=beside)


SUITE = Suite(
    "Overload",
    METHOD,
    {
        f"{interface}-{patience}s": partial(_measure, interface, patience)
        for interface in _PEERS
        for patience in _LOAD_SECONDS
    },
)
