"""`prefork top`: the status, live."""

import os
import select
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from prefork.cli import overview
from prefork.cli.remote import Remote, ServerGone, command

if TYPE_CHECKING:
    from rich.console import RenderableType

_COLOURS = {"ready": "green", "starting": "cyan", "draining": "yellow", "dying": "red"}
_BAR = 10
_ROOM_FOR_BAR = 100  # columns
_FRAME = 8  # lines that are not workers


@command
@click.option(
    "--interval",
    metavar="SECONDS",
    type=click.FloatRange(0.1, 3600),
    default=1,
    help="Between updates.  [default: 1]",
)
def top(server: Remote, interval: float) -> None:
    """Watch the workers live. Press q to leave."""
    if not sys.stdout.isatty():
        click.echo(overview.as_text(server.ask("status")["status"]))
        return
    from rich.live import Live

    try:
        with suppress(KeyboardInterrupt), _keyboard() as keys, Live(screen=True, auto_refresh=False) as live:
            while True:
                live.update(_draw(server.ask("status")["status"], *live.console.size), refresh=True)
                if select.select(keys, [], [], interval)[0] and os.read(keys[0], 1) in b"qQ":
                    return
    except ServerGone as gone:
        click.echo(gone)


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptor on which single keys arrive, if there is one."""
    if not sys.stdin.isatty():
        yield []
        return
    fd = sys.stdin.fileno()
    before = termios.tcgetattr(fd)
    tty.setcbreak(fd)
    try:
        yield [fd]
    finally:
        termios.tcsetattr(fd, termios.TCSAFLUSH, before)


def _draw(status: overview.Document, width: int, height: int) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, expand=True, header_style="bold", collapse_padding=True)
    for name in overview.COLUMNS:
        justify, rest = name not in overview.WORDS, name == "RUNNING"
        table.add_column(
            name, justify="right" if justify else "left", no_wrap=True, ratio=1 if rest else None
        )
    workers, room = status["workers"] + status.get("fronts", []), max(height - _FRAME, 1)
    if hidden := max(len(workers) - room, 0):
        workers = sorted(workers, key=lambda each: -each["load"])[:room]
    for worker in workers:
        cells = dict(zip(overview.COLUMNS, map(Text, overview.row(worker)), strict=True))  # never markup
        cells["STATE"].stylize(_COLOURS.get(worker["state"], ""))
        if width >= _ROOM_FOR_BAR:
            filled = round(worker["load"] * _BAR)
            bar = ("━" * filled, "red" if filled == _BAR else "green"), ("─" * (_BAR - filled), "dim")
            cells["LOAD"] = Text.assemble(*bar, cells["LOAD"].plain.rjust(5))
        table.add_row(*cells.values())
    footer = f"{hidden} less busy workers are not shown. " * bool(hidden) + "Press q to leave."
    lines = (Text(line, no_wrap=True) for line in overview.facts(status))
    return Group(
        Text(overview.heading(status), "bold", no_wrap=True), *lines, "", table, "", Text(footer, "dim")
    )
