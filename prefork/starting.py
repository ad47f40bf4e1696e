"""Starting a server in the foreground, from the command line or with `prefork.run`."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from prefork.config.settings import DECLARATIONS
from prefork.errors import PreforkError
from prefork.supervisor.master import Master
from prefork.worker import main_module


def run(app: object = None, **settings: Any) -> None:
    """Serve `app` until the server is stopped. If it cannot start, exit with the cause.

    `app` is 'MODULE:NAME', or the object itself. The keywords are the settings of the command line, as in
    `port=8000`, or those of `uvicorn.run`. Given an object, each worker runs the calling script up to this call.
    """
    main_module.offer(app)
    try:
        if app is not None and not isinstance(app, str):
            names = inspect.stack(0)[1].frame.f_globals
            caller = names.get(
                "__name__"
            )  # `python -c` and a notebook have a __main__, but no file to run again.
            from_script = caller == main_module.NAME and "__file__" in names and not settings.get("factory")
            app = main_module.NAME if from_script else _name_of(app, caller)
        master_for("serve", {"app": app, **settings}, spell=str).run()
    except PreforkError as error:
        raise SystemExit(f"Error: {error}") from error


def master_for(command: str, options: Mapping[str, object], spell: Callable[[str], str]) -> Master:
    """`options` may be spelt as gunicorn or uvicorn has them."""
    remarks: list[str] = []
    if options.keys() - DECLARATIONS.keys():
        from prefork.config import peers

        options, remarks = peers.adopt(options, spell)
    master = Master(command, options, spell)
    master.remarks += remarks
    return master


def _name_of(app: object, caller: str | None) -> str:
    """The name under which a worker can import `app`. The module that defines it is the best to name."""
    # A module takes its place in sys.modules when its import ends, so before those that import from it.
    imported = [name for name in sys.modules.copy() if name not in (caller, main_module.NAME)]
    for module in (getattr(app, "__module__", None), *imported, caller, main_module.NAME):
        namespace = getattr(sys.modules.get(module or ""), "__dict__", {})
        for name, value in list(namespace.items()) if "__file__" in namespace else ():
            if value is app and not name.startswith("_"):
                return f"{module}:{name}"
    raise PreforkError(
        "Workers import the app, and no module has this one at its top level. Name it as 'MODULE:NAME' or "
        "'MODULE:FACTORY()', or call prefork.run from the main script."
    )
