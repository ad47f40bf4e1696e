"""Turns saved results into the tables of docs/benchmarks.md. The text above the marker is left alone."""

import math
from collections.abc import Mapping

from bench import results
from bench.processes import ROOT
from bench.results import Result, Row, Suite
from bench.tables import cell, markdown

PAGE = ROOT / "docs" / "benchmarks.md"
MARKER = "<!-- Everything below is written by `python -m bench report`. -->"
HEADINGS = ["Name", "Work", "prefork", "Beside", "Ratio", "CPU, µs a request", "Target", "Met"]


def ratio(row: Row) -> str:
    # Rounded down, so that a near miss never reads as its target.
    if row.ratio is None or math.isinf(row.ratio):
        return ""
    return f"{math.floor(row.ratio * 100 + 1e-9) / 100:,.2f}x"


def target(row: Row) -> str:
    parts = [] if row.times is None else [f"{row.times:.3g}x"]
    if row.limit is not None:
        parts.append(f"{'≤' if row.lower else '≥'} {row.limit:,g}")
    return ", ".join(parts)


def cpu(row: Row) -> str:
    """Ours, and that of the peer that took least."""
    least = sorted(row.peers_cpu.items(), key=lambda peer: peer[1])[:1]
    figures = [f"{peer} {cell(figure)}" for peer, figure in least]
    return "" if row.cpu is None else ", ".join([cell(row.cpu), *figures])


def cells(name: str, row: Row) -> list[str]:
    best_first = sorted(row.peers.items(), key=lambda peer: peer[1], reverse=not row.lower)
    others = [f"{peer} {cell(figure)}" for peer, figure in best_first]
    if row.beside:
        others.append(f"({', '.join(f'{peer} {cell(figure)}' for peer, figure in row.beside.items())})")
    work = ", ".join(filter(None, [row.work, row.unit])) + (f". {row.note}" if row.note else "")
    ours = cell(row.ours) + (f" ({row.errors:,} failed)" if row.errors else "")
    verdict = {True: "yes", False: "NO", None: ""}[row.met]
    return [name, work, ours, ", ".join(others), ratio(row), cpu(row), target(row), verdict]


def all_rows(package: str, suite: Suite) -> list[Row]:
    return [row for result in results.saved(package, suite.measurements).values() for row in result.rows]


def table(taken: Mapping[str, Result]) -> tuple[list[str], list[list[str]]]:
    """Headings and lines, without the columns that no row uses."""
    lines = []
    for name, result in taken.items():
        lines += [cells("" if index else name, row) for index, row in enumerate(result.rows)]
        if result.failure:
            lines.append([name, "The measurement failed", "", "", "", "", "", "NO"])
    used = [index for index in range(len(HEADINGS)) if any(line[index] for line in lines)]
    return [HEADINGS[index] for index in used], [[line[index] for index in used] for line in lines]


def section(package: str, suite: Suite, taken: Mapping[str, Result]) -> list[str]:
    headings, lines = table(taken)
    verdicts = [line[-1] for line in lines if line[-1] in ("yes", "NO")]
    minutes = math.ceil(sum(result.seconds for result in taken.values()) / 60)
    facts = f"`python -m bench {package}` takes about {minutes} min."
    if verdicts:
        facts += f" {verdicts.count('yes')} of {len(verdicts)} targets are met."
    if missing := [name for name in suite.measurements if name not in taken]:
        facts += f" Not measured: {', '.join(missing)}."
    return [f"## {suite.title}", suite.method.strip(), facts, markdown(headings, lines)]


def publish() -> None:
    from bench import charts  # matplotlib takes a second to import

    blocks: list[str] = []
    settings: dict[str, None] = {}
    for package in results.suite_names():
        suite = results.load_suite(package)
        if taken := results.saved(package, suite.measurements):
            blocks += section(package, suite, taken)
            if chart := charts.ratios(package, suite.title, all_rows(package, suite)):
                blocks.append(f"![{suite.title}: each row's ratio]({chart.relative_to(PAGE.parent)})")
            for result in taken.values():
                settings |= dict.fromkeys(f"- {key}: {value}." for key, value in result.setting.items())
    if headline := charts.headline():
        blocks.insert(0, f"![prefork beside its peers]({headline.relative_to(PAGE.parent)})")
    if settings:
        blocks += ["## Hardware and versions", "\n".join(settings)]
    PAGE.write_text("\n\n".join([PAGE.read_text().partition(MARKER)[0] + MARKER, *blocks]) + "\n")
