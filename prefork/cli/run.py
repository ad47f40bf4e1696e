"""The commands that start a master. Their flags come from the settings' declarations."""

from collections.abc import Callable
from typing import Any

import click

from prefork.config.settings import DECLARATIONS, flag


def _with_settings(function: Callable[..., None]) -> click.Command:
    command = click.command(function)
    for name, declared in DECLARATIONS.items():
        if command.name not in declared.commands:
            continue
        names = [flag(name) if declared.metavar else f"{flag(name)}/--no-{flag(name)[2:]}", name]
        default = f"  [default: {declared.default}]" if declared.default else ""
        option = click.Option(
            [declared.short, *names] if declared.short else names,
            default=None,
            multiple=bool(declared.separator),
            metavar=declared.metavar or None,
            help=declared.help + default,
        )
        command.params.append(option)
    command.epilog = "Each option is also PREFORK_<OPTION> in the environment, and a key in prefork.toml."
    return command


def _run(command: str, options: dict[str, Any]) -> None:
    from prefork.process.system import set_title
    from prefork.supervisor.master import Master

    master = Master(command, {name: value for name, value in options.items() if value != ()})
    set_title(f"master [{master.supervisor.settings.app or command}]")
    master.run()


@_with_settings
@click.argument("app", metavar="MODULE:NAME", required=False)
def serve(**options: Any) -> None:
    """Serve a handler, WSGI app or ASGI app on every CPU."""
    _run("serve", options)


@_with_settings
@click.argument("app", metavar="MODULE:QUEUE", required=False)
def work(**options: Any) -> None:
    """Run a queue's jobs."""
    _run("work", options)


@_with_settings
def proxy(**options: Any) -> None:
    """Spread requests over the servers behind each route."""
    _run("proxy", options)
