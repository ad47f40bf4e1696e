"""A status document in words, for `status` and `top`."""

from typing import Any

Document = dict[str, Any]

COLUMNS = ("POOL", "ID", "PID", "STATE", "AGE", "DONE", "RATE", "LOAD", "CPU", "MEMORY", "RUNNING")
WORDS = ("POOL", "STATE", "RUNNING")  # the other columns hold numbers
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"), (0.001, "ms"))


def heading(status: Document) -> str:
    where = f" on {', '.join(status['addresses'])}" * bool(status["addresses"])
    return printable(f"{status['app'] or status['command']}{where}")


def facts(status: Document) -> list[str]:
    def rate(pool: str) -> str:
        return f"{sum(each['rate'] for each in status['workers'] if each['pool'] == pool):,.0f}/s"

    lines = [
        f"{status['state']}, pid {status['pid']}, up {_duration(status['uptime'])}, "
        f"release {status['release']}, {_count(status['restarts'], 'restart')}"
    ]
    if "http" in status["pools"]:
        latency = "".join(f", {name} {_duration(time)}" for name, time in status["latency"].items() if time)
        lines.append(
            f"{_count(status['requests'], 'request')}, {rate('http')}, {status['queue']:,} queued, "
            f"{_count(status['connections'], 'connection')}{latency}"
        )
    if "job" in status["pools"]:
        lines.append(f"{_count(status['job_runs'], 'job')}, {rate('job')}")
    return lines


def row(worker: Document) -> tuple[str, ...]:
    running = (
        f"{_duration(worker['running_for'])} {printable(worker['running'])}" if worker["running"] else ""
    )
    return (
        worker["pool"],
        str(worker["id"]),
        str(worker["pid"] or "-"),
        worker["state"],
        _duration(worker["uptime"]),
        f"{worker['requests']:,}",
        f"{worker['rate']:,.0f}",
        f"{worker['load']:.0%}",
        f"{worker['cpu']:.0%}",
        f"{worker['memory'] >> 20:,}M",
        running,
    )


def as_text(status: Document) -> str:
    rows = [COLUMNS, *map(row, status["workers"] + status.get("fronts", []))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if name in WORDS else str.rjust for name in COLUMNS]
    table = (
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, each, widths, strict=True)).rstrip()
        for each in rows
    )
    return "\n".join((heading(status), *facts(status), "", *table))


def printable(text: str) -> str:
    """Clients choose their paths, which must not be able to drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    amount = seconds / size
    return f"{amount:.{0 if amount >= 10 else 1 if amount >= 1 else 2}f}{unit}"
