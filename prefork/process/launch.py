"""Starting a template's interpreter, if possible before the master knows that it wants one.

Half of a start is the master's imports and half the template's. So the command line launches a template first of
all, and the two overlap. The master takes it over only if it is exactly what it would launch itself.

Keep this module's imports few, since the overlap begins after them.
"""

import atexit
import os
import socket
import subprocess
import sys

from prefork.log import clock

# The app's directory must not shadow our imports. The master's own prefork is the last resort.
_BOOT = (
    "import sys; sys.flags.safe_path or sys.path.pop(0); sys.path.append(sys.argv.pop(1)); "
    "from {0} import {1}; {1}()"
)
_OUR_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OPTIONS_WITH_A_VALUE = ("W", "X")
# What a template may as well import while it waits, by command
_LIKELY = {"serve": "prefork.worker.http", "work": "prefork.worker.job", "proxy": "prefork.worker.proxy"}


class Launch:
    """A template's process, and the master's end of its channel. Raises OSError."""

    def __init__(self, python: str, directory: str, likely: str = "") -> None:
        self.terms = (python, directory, environment := _environment(directory))
        self.sock, theirs = socket.socketpair()
        boot = command_for(python, "prefork.worker.template", "main")
        try:
            self.process = subprocess.Popen(
                [*boot, likely, str(theirs.fileno())],
                cwd=directory,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        except BaseException:
            self.sock.close()
            raise
        finally:
            theirs.close()


_early: Launch | None = None


def command_for(python: str, module: str, function: str) -> list[str]:
    """A command that calls one of our functions in a fresh interpreter."""
    return [python, *interpreter_options(sys.orig_argv), "-c", _BOOT.format(module, function), _OUR_PARENT]


def head_start(arguments: list[str]) -> None:
    """Launch the template that a command line with these arguments will probably want."""
    global _early
    if arguments and arguments[0] in _LIKELY and not {"-h", "--help", "--chdir"} & {*arguments}:
        try:
            _early = Launch(resolve_directory_of(sys.executable), os.getcwd(), _LIKELY[arguments[0]])
        except OSError:
            return  # The master will meet the same error, and explain it.
        atexit.register(_abandon)


def launch(python: str, directory: str) -> Launch:
    global _early
    if _early and _early.terms == (python, directory, _environment(directory)):
        wanted, _early = _early, None
        return wanted
    _abandon()
    return Launch(python, directory)


def _abandon() -> None:
    global _early
    if unwanted := _early:
        _early = None
        unwanted.process.kill()
        unwanted.process.wait()
        unwanted.sock.close()


def _environment(directory: str) -> dict[str, str]:
    return os.environ | clock.for_children() | {"PWD": directory}


def resolve_directory_of(python: str) -> str:
    """The interpreter itself is a symlink that must stay one, or it would leave its virtualenv."""
    return os.path.join(os.path.realpath(os.path.dirname(python)), os.path.basename(python))


def interpreter_options(command: list[str]) -> list[str]:
    """The options such as -u, -O and -X dev in a command like `sys.orig_argv`, less -i and -x."""
    options: list[str] = []
    words = iter(command[1:])
    for word in words:
        if word == "--check-hash-based-pycs":
            options += [word, next(words)]
            continue
        if not word.startswith("-") or word in ("-", "--"):
            break
        for position, letter in enumerate(word[1:], 2):
            if letter in "cm":
                return options
            if letter in _OPTIONS_WITH_A_VALUE:
                options += [f"-{letter}", word[position:] or next(words)]
                break
            if letter not in "ix":
                options.append(f"-{letter}")
    return options
