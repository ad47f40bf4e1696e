"""The master's program, as a worker sees it: its arguments, its `sys.path` and its `__main__`.

A worker does not run the master's script unasked. Its `__main__` is a stand-in with the script's `__file__`, and
there are two ways to ask:

    __main__:NAME   or any use of `__main__.NAME`, as by pickle, imports the script like any module
    __main__        runs it as the main program up to its `prefork.run(app)`, which hands the app over
"""

import importlib
import importlib.util
import os
import symtable
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from prefork.errors import PreforkError
from prefork.process.channel import Message
from prefork.worker import pinning

NAME = "__main__"

offered: Any = None  # the app that the script has handed over
_file: str | None = None
_name: str | None = None  # under `python -m`
_below_master = False
_proceed: Callable[[], NoReturn] | None = None


def install(program: Message) -> None:
    """`program` comes from `Program.describe`."""
    global _file, _name, _below_master
    _file, _name, _below_master = program["main_file"], program["main_name"], True
    sys.argv[:], sys.orig_argv[:] = program["argv"], program["orig_argv"]
    before, after = (map(os.path.realpath, program[side]) for side in ("path_before", "path_after"))
    sys.path[:] = dict.fromkeys((os.getcwd(), *before, *sys.path, *after))
    stand_in = ModuleType(NAME)
    # By this name `multiprocessing` knows that the processes which it spawns need not run the script.
    stand_in.__spec__ = ModuleSpec(NAME, None)
    if _file:
        stand_in.__file__ = _file = os.path.realpath(_file)
        vars(stand_in)["__getattr__"] = _look_up
    sys.modules[NAME] = stand_in


def _look_up(name: str) -> Any:
    """Libraries ask every module for names of their own, so only one that the script defines imports it."""
    if name.startswith("__") or name not in _names_in_script():
        raise AttributeError(f"module '{NAME}' has no attribute '{name}'")
    return getattr(imported(), name)


@cache
def _names_in_script() -> set[str]:
    try:
        with open(_file or "", "rb") as script:
            symbols = symtable.symtable(
                importlib.util.decode_source(script.read()), NAME, "exec"
            ).get_symbols()
    except (OSError, SyntaxError, ValueError):
        return set()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def imported() -> ModuleType:
    """The script as a module: the same one that the app gets if it imports the script by name."""
    if _name:
        return importlib.import_module(_name)
    file = _script()
    name = os.path.basename(file).removesuffix(".py")
    found = importlib.util.find_spec(name) if "." not in name and name != NAME else None
    if found and found.origin and os.path.realpath(found.origin) == file:
        return importlib.import_module(name)
    name = "__prefork_main__"  # Its own name is taken, or is none that can be imported.
    if name not in sys.modules:
        _execute(name, file, None)
    return sys.modules[name]


def run_until_offer(proceed: Callable[[], NoReturn]) -> NoReturn:
    """Run the script. The rest of this process's life, `proceed`, passes inside its call of `prefork.run`.

    So whatever the script has set up around that call, with `with` or `try`, stays as it is.
    """
    global _proceed
    _proceed = proceed
    _execute(NAME, _script(), importlib.util.find_spec(_name) if _name else None)
    raise PreforkError(f"In a worker, {_file} ended without calling prefork.run().")


def offer(app: object) -> None:
    """`prefork.run` calls this first. It returns only in a program that may start a master."""
    global offered, _proceed
    if proceed := _proceed:
        offered, _proceed = app, None
        proceed()
    refuse_second_master("prefork.run(...)")


def refuse_second_master(call: str) -> None:
    if _below_master:
        raise PreforkError(
            "A worker has imported the script that runs the cluster. Move the app to a module of its own, "
            f"or put `{call}` under `if __name__ == '__main__':`."
        )


def _script() -> str:
    if not (_file and os.path.isfile(_file)):
        raise PreforkError(
            "Workers import the app, and this program is not a file. Put the app in a module, and name it "
            "as 'MODULE:NAME'."
        )
    return _file


def _execute(name: str, file: str, spec: ModuleSpec | None) -> None:
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__spec__, module.__package__ = file, spec, spec.parent if spec else None
    module.__loader__ = loader = pinning.loader(name, file)
    loader.exec_module(module)
