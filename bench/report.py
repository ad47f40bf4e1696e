"""Turns saved results into the tables of docs/benchmarks.md.

Each suite owns the text between two comments there, `<!-- NAME -->` and `<!-- /NAME -->`, and touches no other.
"""

import math
from collections.abc import Collection, Mapping

from bench import results
from bench.processes import ROOT, BenchError
from bench.results import Result, Row, Suite
from bench.tables import cell, markdown

PAGE = ROOT / "docs" / "benchmarks.md"
HEADINGS = ["Name", "Work", "prefork", "Beside", "Ratio", "CPU, µs a request", "Target", "Met"]
_TERMINAL_ONLY = ("Name", "Target", "Met")  # a reader wants the figures, and not what was hoped for


def ratio(row: Row) -> str:
    # Rounded down, so that a near miss never reads as its target.
    if not row.ratio or math.isinf(row.ratio):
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


def table(taken: Mapping[str, Result], without: Collection[str] = ()) -> tuple[list[str], list[list[str]]]:
    """Headings and lines, without the columns that no row uses."""
    lines = []
    for name, result in taken.items():
        lines += [cells("" if index else name, row) for index, row in enumerate(result.rows)]
        if result.failure:
            lines.append([name, f"The measurement {name} failed", "", "", "", "", "", "NO"])
    used = [
        at
        for at, heading in enumerate(HEADINGS)
        if heading not in without and any(line[at] for line in lines)
    ]
    return [HEADINGS[index] for index in used], [[line[index] for index in used] for line in lines]


def section(package: str, suite: Suite, taken: Mapping[str, Result]) -> str:
    facts = []
    if missing := [name for name in suite.measurements if name not in taken]:
        facts.append(f"Not measured: {', '.join(missing)}.")
    if excused := [f"{peer} from {name}" for name, result in taken.items() for peer in result.excused]:
        facts.append(f"Left out, because they failed to run: {', '.join(excused)}.")
    figures = markdown(*table(taken, _TERMINAL_ONLY)) if taken else ""
    heading = f"## {suite.title}\n\n`./run bench {package}`"
    return "\n\n".join(filter(None, [f"{heading}. {suite.method.strip()}", figures, " ".join(facts)]))


def replace_part(name: str, text: str) -> None:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = PAGE.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise BenchError(f"{PAGE} has no {opening} and {closing} to write between.")
    PAGE.write_text(f"{before}{opening}\n{text}\n{closing}{after}")


def publish(package: str) -> None:
    """Replace one suite's part of the page with its saved results, if it has any, and redraw the charts."""
    from bench import charts  # matplotlib takes a second to import

    suite = results.load_suite(package)
    if not (taken := results.saved(package, suite.measurements)):
        return
    replace_part(package, section(package, suite, taken))
    *_, last = taken.values()
    replace_part("setting", "\n".join(f"- {key}: {value}." for key, value in last.setting.items()))
    charts.draw(package, taken)
