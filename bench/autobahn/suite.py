"""The Autobahn cases, run by kosoku against an echo app."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from kosoku import FailureError, run_fuzzingclient

from bench.results import Row, Suite
from bench.rounds import Effort
from bench.servers import HOST, Launch, serving

_GROUPS = {
    "core": ("Framing, pings, fragments, UTF-8 and closing", [f"{n}.*" for n in (1, 2, 3, 4, 5, 6, 7, 10)]),
    "limits": ("Large and many messages", ["9.*"]),
    "compression": ("Compressed payloads", ["12.*"]),
    "compression-options": ("Compression parameters", ["13.*"]),
}


async def _run(port: int, cases: list[str]) -> list[Any]:
    try:
        return await run_fuzzingclient(f"ws://{HOST}:{port}", cases, concurrency=4)
    except FailureError as error:
        return error.results


def _conformance(work: str, cases: list[str], _effort: Effort) -> Iterator[Row]:
    with serving({"prefork": Launch("prefork", "bench.apps.shapes:asgi", "asgi")}) as servers:
        results = asyncio.run(_run(servers["prefork"].port, cases))
    failed = [result.case_id for result in results if not result.passed]
    verdicts = Counter(result.behavior.value.lower() for result in results)
    note = ", ".join([*(f"{count} {verdict}" for verdict, count in verdicts.most_common()), *failed])
    yield Row(work, f"failed of {len(results)}", len(failed), lower=True, limit=0, note=note)


SUITE = Suite(
    "WebSocket conformance",
    "kosoku runs the Autobahn cases against an ASGI echo app, on one worker with the default settings.",
    {name: partial(_conformance, *group) for name, group in _GROUPS.items()},
    Effort(seconds=10, rounds=3),  # This only sets the time limit: the compression cases take minutes.
)
