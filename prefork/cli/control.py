"""The commands that act on a running server. Each waits for the outcome, and exits 1 if that was failure."""

import json

import click

from prefork.cli import overview
from prefork.cli.remote import Remote, command


@command
def reload(server: Remote) -> None:
    """Move to new code, or stay on the old if the new fails."""
    click.echo(server.ask("reload")["text"])


@command
@click.option("--now", is_flag=True, help="Do not let requests and jobs finish.")
def stop(server: Remote, now: bool) -> None:
    """Finish the work in hand, then exit."""
    outcome = server.ask("stop", now=now)["text"]
    server.wait_for_exit()
    click.echo(outcome)


@command
@click.argument("size", metavar="N")
@click.option(
    "--pool", metavar="NAME", help="http, job or a job pool; by default, the one that --workers sizes."
)
def scale(server: Remote, size: str, pool: str | None) -> None:
    """Run N workers; auto is one for each usable CPU."""
    click.echo(server.ask("scale", size=size, pool=pool)["text"])


@command
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(server: Remote, as_json: bool) -> None:
    """Show the workers and their load."""
    document = server.ask("status")["status"]
    click.echo(json.dumps(document, indent=2) if as_json else overview.as_text(document))
