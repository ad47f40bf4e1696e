"""Tables, for the terminal and as Markdown. The first column names the row."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.rounds import Figures

Cell = str | float

console = Console(highlight=False, markup=False)
if not console.is_terminal:
    console.width = 160


def cell(value: Cell) -> str:
    """Three significant digits at least, and never an exponent."""
    if isinstance(value, str):
        return value
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def by_contestant(figures: Mapping[str, Figures]) -> tuple[list[str], list[list[Cell]]]:
    """Headings and rows, with a row for each contestant and a column for each figure."""
    columns = list(dict.fromkeys(column for own in figures.values() for column in own))
    return ["", *columns], [[name, *(own.get(c, "") for c in columns)] for name, own in figures.items()]


def _numeric(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> list[bool]:
    return [any(not isinstance(row[index], str) for row in rows) for index in range(len(headings))]


def show(title: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    table = Table()
    for heading, right in zip(headings, _numeric(headings, rows), strict=True):
        table.add_column(Text(heading), justify="right" if right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    console.print(title, style="bold")
    console.print(table)


def markdown(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    numeric = _numeric(headings, rows)
    lines = [headings, ["---:" if right else "---" for right in numeric], *(map(cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
