"""`prefork services`: what the registry holds."""

import json
from dataclasses import asdict, astuple

import click

from prefork.config import sources
from prefork.config.settings import DECLARATIONS
from prefork.proxy.registries import open_registry


@click.command()
@click.argument("name", required=False)
@click.option("--registry", metavar="WHERE", help=DECLARATIONS["registry"].help)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def services(name: str | None, registry: str | None, as_json: bool) -> None:
    """List registered servers and their health."""
    source = open_registry(sources.load({"registry": registry}).registry)
    source.check()
    instances = sorted(each for each in source.instances() if name in (None, each.service))
    if as_json:
        return click.echo(json.dumps([asdict(each) for each in instances], indent=2))
    if not instances:
        return click.echo(f"Nothing is registered{f' as {name}' if name else ''} in {source.name}.")
    rows: list[tuple[str, ...]] = [("SERVICE", "ADDRESS", "HEALTH", "DETAIL")]
    rows += [
        tuple(cell if cell.isprintable() else ascii(cell) for cell in astuple(each)) for each in instances
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
