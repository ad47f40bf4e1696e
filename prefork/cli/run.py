"""The commands that start a master. Their flags come from the settings' declarations."""

from collections.abc import Callable
from typing import Any

import click

from prefork.config.settings import DECLARATIONS, flag
from prefork.errors import PreforkError


class _Starter(click.Command):
    """It learns a flag of gunicorn or uvicorn on meeting it, so that an ordinary start pays for none of them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        while True:
            try:
                return super().parse_args(ctx, list(args))
            except click.NoSuchOption as error:
                option = _option_of_a_peer(error.option_name) if self.name == "serve" else None
                if not option or option.name in (each.name for each in self.params):
                    raise
                self.params.append(option)


def _option_of_a_peer(typed: str) -> click.Option | None:
    from prefork.config import peers

    name = peers.SHORT_FLAGS.get(typed, typed.removeprefix("--").replace("-", "_"))
    if name not in peers.KNOWN:
        name = name.removeprefix("no_")
    if name not in peers.KNOWN:
        return None
    shorts = [short for short, meaning in peers.SHORT_FLAGS.items() if meaning == name]
    if name in peers.SWITCHES:
        return click.Option([*shorts, _both_ways(name), name], default=None, hidden=True)
    if name in peers.REFUSED:  # Whether it takes a value no longer matters.
        raise PreforkError(f"{typed} is not an option of prefork. {peers.REFUSED[name]}")
    ours = DECLARATIONS.get(peers.RENAMED.get(name, ""))
    return click.Option(
        [*{*shorts, typed, flag(name)}, name], multiple=bool(ours and ours.separator), hidden=True
    )


def _both_ways(switch: str) -> str:
    return f"{flag(switch)}/--no-{flag(switch)[2:]}"


def _with_settings(function: Callable[..., None]) -> click.Command:
    command = click.command(cls=_Starter)(function)
    for name, declared in DECLARATIONS.items():
        if command.name not in declared.commands:
            continue
        names = [flag(name) if declared.metavar else _both_ways(name), name]
        default = f"  [default: {declared.default}]" if declared.default else ""
        option = click.Option(
            [declared.short, *names] if declared.short else names,
            default=None,
            multiple=bool(declared.separator),
            metavar=declared.metavar or None,
            help=declared.help + default,
        )
        command.params.append(option)
    click.version_option(package_name="prefork", hidden=True)(command)
    command.epilog = "Each option is also PREFORK_<OPTION> in the environment, and a key in prefork.toml."
    return command


def _run(command: str, options: dict[str, Any]) -> None:
    from prefork.process.system import set_title
    from prefork.starting import master_for

    master = master_for(command, {name: value for name, value in options.items() if value != ()}, flag)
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
