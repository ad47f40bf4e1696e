"""The charts in docs/charts/: a headline for the README, and the goodput curves."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import report, results
from bench.results import Result, Row
from bench.tables import cell

DIRECTORY = report.PAGE.parent / "charts"
HEADLINE = {"speed": ("flask", "fastapi", "wsgi", "asgi"), "promises": ("mixed", "kill")}
"""The measurements whose first rows make the README's chart."""
_OURS, _THEIRS = "#1f6feb", "#afb8c1"
_LINES = {"gunicorn": "#1a7f37", "uvicorn": "#8250df", "granian": "#bc4c00"}

# Text stays text and ids are fixed, so the same figures give the same small file.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "prefork", "font.size": 9})


def _bars(
    axes: Axes, names: Sequence[str], lengths: Sequence[float], labels: Sequence[str], colours: Sequence[str]
) -> None:
    axes.bar_label(axes.barh(range(len(names)), lengths, color=colours), labels, padding=3)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(which="both", length=0, labelbottom=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _write(figure: Figure, name: str) -> None:
    DIRECTORY.mkdir(exist_ok=True)
    figure.savefig(DIRECTORY / f"{name}.svg", metadata={"Date": None, "Creator": None})


def draw(package: str, taken: Mapping[str, Result]) -> None:
    """Redraw the chart that shows this suite, if one does."""
    if package == "overload":
        _goodput(taken)
    elif package in HEADLINE:
        _headline()


def _headline() -> None:
    shown = [results.saved(package, names) for package, names in HEADLINE.items()]
    rows = [result.rows[0] for taken in shown for result in taken.values() if result.rows]
    if not (rows and all(shown)):  # one suite's results alone would erase the other's panels
        return
    figure = Figure((9, 2.2 * math.ceil(len(rows) / 2)), layout="constrained")
    for index, row in enumerate(rows, 1):
        axes = figure.add_subplot(math.ceil(len(rows) / 2), 2, index)
        figures = {"prefork": row.ours, **row.peers, **row.beside}
        names = sorted(figures, key=figures.__getitem__, reverse=not row.lower)
        lengths = [figures[name] for name in names]
        colours = [_OURS if name == "prefork" else _THEIRS for name in names]
        _bars(axes, names, lengths, [cell(length) for length in lengths], colours)
        axes.set_xlim(0, max(lengths) * 1.2 or 1)
        better = "lower" if row.lower else "higher"
        axes.set_title(f"{textwrap.fill(row.work, 55)}\n{row.unit}, {better} is better", loc="left", size=9)
    _write(figure, "headline")


def _goodput(taken: Mapping[str, Result]) -> None:
    figure = Figure((9, 5), layout="constrained")
    for index, result in enumerate(taken.values(), 1):
        if points := [row for row in result.rows if row.x is not None]:
            _curves(figure.add_subplot(2, 2, index), points)
    figure.supxlabel("Load, in multiples of capacity", size=9)
    figure.supylabel("Answered in time, % of capacity", size=9)
    _write(figure, "overload")


def _curves(axes: Axes, points: Sequence[Row]) -> None:
    loads = [row.x or 0 for row in points]
    figures = [{**row.peers, **row.beside} for row in points]
    # The peers' lines often lie on one another, so each has its own marker.
    for name, marker in zip(figures[0], "sx^", strict=False):
        shares = [each.get(name, math.nan) for each in figures]
        axes.plot(loads, shares, label=name, color=_LINES.get(name, _THEIRS), marker=marker, fillstyle="none")
    axes.plot(loads, [row.ours for row in points], label="prefork", color=_OURS, marker="o", linewidth=2)
    axes.set(xticks=loads, ylim=(-5, 110))
    axes.set_title(points[0].work.partition(", ")[2], loc="left", size=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
