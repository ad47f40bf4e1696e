"""The `prefork` command. Each subcommand is imported only when it is used."""

import importlib
import sys
from typing import Any

import click

from prefork.errors import PreforkError

_MODULES = {
    "serve": "run",
    "work": "run",
    "proxy": "run",
    "reload": "control",
    "stop": "control",
    "scale": "control",
    "status": "control",
    "top": "top",
    "services": "services",
    "jobs": "jobs",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            from prefork.config.values import suggestion

            raise click.UsageError(f"There is no command '{cmd_name}'.{suggestion(cmd_name, _MODULES)}", ctx)
        command: click.Command = getattr(
            importlib.import_module(f"prefork.cli.{_MODULES[cmd_name]}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PreforkError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(1)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="prefork")
def main() -> None:
    """A pre-fork HTTP server, job runner and proxy."""
