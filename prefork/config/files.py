"""Reading the settings file and the env file. An error names the file, and the line if it can."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefork.errors import PreforkError

USUAL_NAMES = ("prefork.toml", "pyproject.toml")  # of the settings file; the first that exists is read

# What a word processor or a web page puts in place of a space or a quote.
_LOOK_ALIKES = {
    "[\xa0\u202f]": " It has a no-break space, which TOML does not take for a space.",
    "[\u2018\u2019\u201c\u201d]": " It has curly quotes; type straight ones.",
}


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise PreforkError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PreforkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_table(path: Path) -> tuple[dict[str, Any], str]:
    """The settings in a TOML file, and the name of their place."""
    import tomllib

    try:
        document = tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        hints = "".join(hint for pattern, hint in _LOOK_ALIKES.items() if re.search(pattern, text))
        raise PreforkError(f"{path} is not valid TOML: {error}.{hints}") from None
    if path.name != "pyproject.toml" and document.keys() != {"tool"}:
        return document, str(path)
    tools = document.get("tool", {})
    table = tools.get("prefork", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise PreforkError(f"tool.prefork in {path} must be a table.")
    return table, f"[tool.prefork] of {path}"


def read_variables(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """What an env file adds to `environ`, whose own variables win.

    python-dotenv alone would skip a line that it cannot read, and the app would start without that variable.
    No error quotes the line, which may hold a secret.
    """
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    wanted, line = [], 1
    for binding in parse_stream(io.StringIO(read_text(path))):
        source = binding.original.string
        statement = source.lstrip()
        where = f"Line {line + source.removesuffix(statement).count(chr(10))} of {path}"
        line += source.count("\n")
        if binding.error or "\0" in source or (binding.key and not re.fullmatch(r"[\w.-]+", binding.key)):
            raise PreforkError(f"{where} is not of the form NAME=value, or has an unmatched quote.")
        if binding.key and re.match(r"[^=]*=\s*[\u2018\u201c]", statement):
            raise PreforkError(f"{where} has curly quotes. Type straight ones.")
        if binding.key not in environ:
            wanted.append(source)
    variables = dotenv_values(stream=io.StringIO("".join(wanted)))
    # The environment holds bytes. These are the file's own, even in a locale that is not UTF-8.
    return {name: os.fsdecode(value.encode()) for name, value in variables.items() if value is not None}
