"""Choosing an app by path."""

from collections.abc import Mapping

from prefork.server.request import App, Request


def mount(apps: Mapping[str, App], otherwise: App) -> App:
    """The longest prefix wins, on whole segments. A prefix has no slash at its end, so the root is ""."""
    if not apps:
        return otherwise
    table = [(prefix.encode(), prefix.encode() + b"/", apps[prefix]) for prefix in sorted(apps, reverse=True)]

    def serve(request: Request) -> None:
        path = request.head.raw_path
        for exact, under, app in table:
            if path.startswith(under) or path == exact:
                return app(request)
        otherwise(request)

    return serve
