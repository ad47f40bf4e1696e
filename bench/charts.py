"""The charts in docs/charts/: a headline for the README, and every ratio of each suite."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import report, results
from bench.results import Row
from bench.tables import cell

DIRECTORY = report.PAGE.parent / "charts"
HEADLINE = ("wsgi", "asgi", "flask", "fastapi")
"""The targets whose first rows make the README's chart."""
_OURS, _THEIRS, _BEHIND = "#1f6feb", "#afb8c1", "#cf222e"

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


def _write(figure: Figure, name: str) -> Path:
    DIRECTORY.mkdir(exist_ok=True)
    path = DIRECTORY / f"{name}.svg"
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    return path


def headline() -> Path | None:
    rows = [result.rows[0] for result in results.saved("speed", HEADLINE).values() if result.rows]
    if not rows:
        return None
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
    return _write(figure, "headline")


def ratios(name: str, title: str, rows: Sequence[Row]) -> Path | None:
    drawn = [(row, row.ratio) for row in rows if row.ratio and math.isfinite(row.ratio)]
    if not drawn:
        return None
    figure = Figure((9, 0.6 + 0.19 * len(drawn)), layout="constrained")
    axes = figure.add_subplot()
    _bars(
        axes,
        [f"{textwrap.shorten(row.work, 64, placeholder='…')}, {row.unit}" for row, _ in drawn],
        [math.log2(ratio) for _, ratio in drawn],
        [report.ratio(row) for row, _ in drawn],
        [_BEHIND if row.met is False else _OURS for row, _ in drawn],
    )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    figure.suptitle(f"{title}: ratios on a log scale, missed targets in red")
    return _write(figure, name)
