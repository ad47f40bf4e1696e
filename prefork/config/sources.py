"""Where settings come from: flags, then PREFORK_* variables, then the file, then WEB_CONCURRENCY and PORT.

Each value carries the name of its place, so that an error can point at it.
"""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefork.config.settings import DECLARATIONS, Settings, flag, variable
from prefork.config.values import suggestion
from prefork.errors import PreforkError

_Entry = tuple[str, object, str]  # setting, value, place
# What gunicorn and uvicorn call some of the settings.
_ELSEWHERE = {
    **dict.fromkeys(("host", "port", "uds"), "bind"),
    "forwarded_allow_ips": "trusted_proxy",
    "timeout_keep_alive": "keep_alive",
    "worker_class": "interface",
    "wsgi_app": "app",
}


def load(
    given: Mapping[str, object],
    environ: Mapping[str, str] = os.environ,
    directory: str = ".",
    spell: Callable[[str], str] = flag,
    command: str = "serve",
) -> Settings:
    """Settings from every source. `given` holds flags or keyword arguments, which `spell` names in errors."""
    for name in given.keys() - DECLARATIONS.keys():
        near = suggestion(spell(name), map(spell, DECLARATIONS))
        raise PreforkError(f"There is no setting '{spell(name)}'.{near}")
    explicit = _convert(_from_environment(environ)) | _convert(
        (name, value, spell(name)) for name, value in given.items() if value is not None
    )
    named = Path(directory, explicit["config"]) if "config" in explicit else None
    chosen = _convert(_from_file(named, Path(directory, explicit.get("chdir", "")))) | explicit
    fallback = _convert(entry for entry in _from_platform(environ) if entry[0] not in chosen)
    if command == "proxy":
        fallback["trusted_proxy"] = ()  # It is the edge, so even a client on this host is only a client.
    return _checked(Settings(**fallback | chosen))


def merge_reread(running: Settings, reread: Settings) -> tuple[Settings, list[str]]:
    """The settings after a reload, and the names of the changed ones that only a restart can apply."""
    stuck = [n for n, d in DECLARATIONS.items() if d.fixed and getattr(running, n) != getattr(reread, n)]
    if bool(running.certfile) != bool(reread.certfile):
        stuck += ["certfile", "keyfile"]
    return replace(reread, **{name: getattr(running, name) for name in stuck}), stuck


def _convert(entries: Iterator[_Entry]) -> dict[str, Any]:
    converted = {}
    for name, value, place in entries:
        try:
            converted[name] = DECLARATIONS[name].convert(value)
        except ValueError as error:
            shown = value[0] if isinstance(value, tuple) and len(value) == 1 else value
            raise PreforkError(f"Bad value {shown!r} for {place}: {error}") from None
    return converted


def _checked(settings: Settings) -> Settings:
    if not settings.bind:
        raise PreforkError("The setting 'bind' is empty. Give at least one address.")
    if settings.keyfile and not settings.certfile:
        raise PreforkError("--keyfile needs --certfile.")
    if settings.jobs_path is not None and not settings.jobs:
        raise PreforkError("--jobs-path needs --jobs MODULE:QUEUE.")
    if settings.jobs_path == "":
        raise PreforkError("--jobs-path cannot be /, which would hide the app. Choose a path such as /jobs.")
    return settings


def _from_platform(environ: Mapping[str, str]) -> Iterator[_Entry]:
    if workers := environ.get("WEB_CONCURRENCY"):
        yield "workers", workers, "WEB_CONCURRENCY"
    if port := environ.get("PORT"):
        yield "bind", f"0.0.0.0:{port}", "PORT"


def _from_environment(environ: Mapping[str, str]) -> Iterator[_Entry]:
    known = {variable(name): name for name in DECLARATIONS}
    for key, value in environ.items():
        if key in known:
            if value:
                yield known[key], value, key
        elif key.startswith("PREFORK_") and key != "PREFORK_JOBS_URL":
            # Only a near miss is an error: Kubernetes invents such names for a service called prefork.
            word = key.removeprefix("PREFORK_").lower()
            if near := suggestion(word.upper(), map(str.upper, DECLARATIONS), "PREFORK_{}", cutoff=0.8):
                raise PreforkError(f"Unknown variable {key} in the environment.{near}")


def _from_file(named: Path | None, directory: Path) -> Iterator[_Entry]:
    usual = (directory / name for name in ("prefork.toml", "pyproject.toml"))
    path = named or next((each for each in usual if os.path.exists(each)), None)
    if path is None:
        return
    table, place = _read_table(path)
    seen: dict[str, str] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in DECLARATIONS:
            if isinstance(value, dict):
                raise PreforkError(
                    f"Unknown table [{key}] in {place}. Put the settings there with no heading."
                )
            near = suggestion(_ELSEWHERE.get(name, name.lower()), DECLARATIONS)
            raise PreforkError(f"Unknown key '{key}' in {place}.{near}")
        if seen.setdefault(name, key) != key:
            raise PreforkError(f"'{seen[name]}' and '{key}' in {place} are the same setting. Keep one.")
        yield name, value, f"'{key}' in {place}"


def _read_table(path: Path) -> tuple[dict[str, Any], str]:
    try:
        document = tomllib.loads(text := path.read_text("utf-8-sig"))
    except OSError as error:
        raise PreforkError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PreforkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " It has a no-break space, which TOML does not take for a space." if "\xa0" in text else ""
        raise PreforkError(f"{path} is not valid TOML: {error}.{hint}") from None
    if path.name != "pyproject.toml" and document.keys() != {"tool"}:
        return document, str(path)
    tools = document.get("tool", {})
    table = tools.get("prefork", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise PreforkError(f"tool.prefork in {path} must be a table.")
    return table, f"[tool.prefork] of {path}"
