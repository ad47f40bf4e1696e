"""Where settings come from. Of the places that give a setting, the first wins:

    flags or keywords, PREFORK_* variables, those in the env file, the settings file, WEB_CONCURRENCY and PORT

Each value carries the name of its place, so that an error can point at it.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from prefork.config import files
from prefork.config.settings import DECLARATIONS, Settings, flag, variable
from prefork.config.values import suggestion
from prefork.errors import PreforkError

# The defaults under --reload. A debugger may hold a request or an import for as long as it likes.
_DEVELOPING = {"workers": 1, "job_workers": 1, "timeout": 0, "boot_timeout": 86400, "graceful_timeout": 1.5}

_Layer = dict[str, Any]  # the settings that one place gives, converted


class _Entry(NamedTuple):
    setting: str
    value: object
    place: str


class Configuration(NamedTuple):
    settings: Settings
    variables: dict[str, str]  # what the env file adds to the app's environment
    remarks: list[str]  # for the log


def read(
    given: Mapping[str, object],
    environ: Mapping[str, str] = os.environ,
    directory: str = ".",
    spell: Callable[[str], str] = flag,
    command: str = "serve",
) -> Configuration:
    """Read every source. `given` holds flags or keyword arguments, which `spell` names in errors."""
    for name in given.keys() - DECLARATIONS.keys():
        near = suggestion(spell(name), map(spell, DECLARATIONS))
        raise PreforkError(f"There is no setting '{spell(name)}'.{near}")
    typed = _layer(_Entry(name, value, spell(name)) for name, value in given.items() if value is not None)
    inherited = _layer(_from_variables(environ, "the environment"))
    explicit = inherited | typed
    home = Path(directory, explicit.get("chdir", ""))
    file = Path(directory, explicit["config"]) if "config" in explicit else _usual_file(home)
    filed = _layer(_from_file(file)) if file else {}

    variables, added = {}, {}
    if (so_far := filed | explicit).get("env_file"):
        path = Path(directory, so_far.get("chdir", ""), so_far["env_file"])
        variables = files.read_variables(path, environ)
        added = _layer(_from_variables(variables, str(path)))
        for name in added.keys() & {"config", "chdir", "env_file"}:
            raise PreforkError(f"{variable(name)} cannot be set in {path}, which is read after it is used.")

    layers = (filed, added, inherited, typed)
    chosen = {name: value for layer in layers for name, value in layer.items()}
    defaults: _Layer = dict(_DEVELOPING) if chosen.get("reload") else {}
    if chosen.get("access_log_field"):
        defaults["access_log"] = True
    if command == "proxy":
        defaults["trusted_proxy"] = ()  # It is the edge, so even a client on this host is only a client.
    defaults |= _layer(
        _from_platform({**variables, **environ}.get("WEB_CONCURRENCY"), environ.get("PORT"), chosen)
    )
    # A host and a port live on only as part of `bind`.
    address: _Layer = {"bind": _bind(defaults.get("bind", Settings.bind), layers), "host": None, "port": None}
    remarks = (
        list(_meant_for_peers(environ, () if filed else (Path(directory), home)))
        if command == "serve"
        else []
    )
    if "client_cert" in chosen and not chosen.get("client_ca"):
        raise PreforkError("--client-cert needs --client-ca, to say whose certificates count.")
    return Configuration(_checked(Settings(**defaults | chosen | address)), variables, remarks)


def load(*sources: Any, **more: Any) -> Settings:
    """The settings alone, from the arguments that `read` takes."""
    return read(*sources, **more).settings


def merge_reread(running: Settings, reread: Settings) -> tuple[Settings, list[str]]:
    """The settings after a reload, and the names of the changed ones that only a restart can apply."""
    stuck = [n for n, d in DECLARATIONS.items() if d.fixed and getattr(running, n) != getattr(reread, n)]
    if bool(running.certfile) != bool(reread.certfile):
        stuck += ["certfile", "keyfile", *["client_ca"] * (running.client_ca != reread.client_ca)]
    return replace(reread, **{name: getattr(running, name) for name in stuck}), stuck


def _layer(entries: Iterable[_Entry]) -> _Layer:
    layer, places = {}, {}
    for name, value, place in entries:
        try:
            layer[name], places[name] = DECLARATIONS[name].convert(value), place
        except ValueError as error:
            shown = value[0] if isinstance(value, tuple) and len(value) == 1 else value
            raise PreforkError(f"Bad value {shown!r} for {place}: {error}") from None
    if "bind" in places and (part := places.get("host") or places.get("port")):
        raise PreforkError(f"{places['bind']} and {part} both say where to listen. Keep one.")
    return layer


def _bind(addresses: tuple[str, ...], layers: Iterable[_Layer]) -> tuple[str, ...]:
    """Each layer may replace the addresses of those before it, or just the host or port of the first TCP one."""
    for layer in layers:
        addresses = layer.get("bind", addresses)
        if "host" in layer or "port" in layer:
            tcp = next(
                (each for each in addresses if not each.startswith(("unix:", "fd:"))), Settings.bind[0]
            )
            host, _, port = tcp.rpartition(":")
            addresses = (f"{layer.get('host', host)}:{layer.get('port', port)}",)
    return addresses


def _checked(settings: Settings) -> Settings:
    if not settings.bind:
        raise PreforkError("The setting 'bind' is empty. Give at least one address.")
    for name in ("keyfile", "client_ca", "http_bind"):
        if getattr(settings, name) and not settings.certfile:
            raise PreforkError(f"{flag(name)} needs --certfile.")
    if settings.keyfile and len(settings.keyfile) != len(settings.certfile):
        raise PreforkError("Give one --keyfile for each --certfile, in the same order.")
    if settings.jobs_path is not None and not settings.jobs:
        raise PreforkError("--jobs-path needs --jobs MODULE:QUEUE.")
    if settings.jobs_path == "":
        raise PreforkError("--jobs-path cannot be /, which would hide the app. Choose a path such as /jobs.")
    return settings


def _from_platform(workers: str | None, port: str | None, chosen: _Layer) -> Iterator[_Entry]:
    """A variable that is overridden is not even checked: it may be meant for another program."""
    if workers and "workers" not in chosen:
        yield _Entry("workers", workers, "WEB_CONCURRENCY")
    if port and not chosen.keys() & {"bind", "port"}:
        yield _Entry("bind", f"0.0.0.0:{port}", "PORT")


def _from_variables(environ: Mapping[str, str], where: str) -> Iterator[_Entry]:
    """Kubernetes makes up variables for a service called prefork, such as PREFORK_PORT=tcp://10.0.0.1:80."""
    known = {variable(name): name for name in DECLARATIONS}
    for key, value in environ.items():
        if key in known:
            if value and not (key == "PREFORK_PORT" and "://" in value):
                yield _Entry(known[key], value, f"{key} in {where}")
        elif key.startswith("PREFORK_") and key != "PREFORK_JOBS_URL":
            word = key.removeprefix("PREFORK_").upper()
            if near := suggestion(word, map(str.upper, DECLARATIONS), "PREFORK_{}", cutoff=0.8):
                raise PreforkError(f"Unknown variable {key} in {where}.{near}")


def _meant_for_peers(environ: Mapping[str, str], directories: Iterable[Path]) -> Iterator[str]:
    """What gunicorn or uvicorn would have obeyed, with no flag to say so."""
    for key, value in environ.items():
        if key.startswith("UVICORN_") or key == "FORWARDED_ALLOW_IPS":
            name = key.removeprefix("UVICORN_").lower()
            advice = (
                f" Set {variable(name)}." if name in DECLARATIONS else _in_place_of(name, value, variable)
            )
            yield f"The variable {key} is not read.{advice}"
    if environ.get("SCRIPT_NAME"):
        yield "The variable SCRIPT_NAME is not read. Use --root-path, and have the proxy strip the prefix."
    if environ.get("GUNICORN_CMD_ARGS"):
        yield "The variable GUNICORN_CMD_ARGS is not read. Give its flags on the command line."
    for path in {each / "gunicorn.conf.py" for each in directories}:
        if os.path.exists(path):
            from prefork.config import gunicorn_file

            yield gunicorn_file.equivalent(path)


def _usual_file(directory: Path) -> Path | None:
    return next((directory / name for name in files.USUAL_NAMES if os.path.exists(directory / name)), None)


def _from_file(path: Path) -> Iterator[_Entry]:
    if path.suffix == ".py" or path.name.startswith("python:"):
        from prefork.config import gunicorn_file

        raise PreforkError(gunicorn_file.equivalent(path))
    table, place = files.read_table(path)
    seen: dict[str, str] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in DECLARATIONS:
            if isinstance(value, dict):
                raise PreforkError(
                    f"Unknown table [{key}] in {place}. Put the settings there with no heading."
                )
            raise PreforkError(f"Unknown key '{key}' in {place}.{_in_place_of(name.lower(), value)}")
        if seen.setdefault(name, key) != key:
            raise PreforkError(f"'{seen[name]}' and '{key}' in {place} are the same setting. Keep one.")
        yield _Entry(name, value, f"'{key}' in {place}")


def _in_place_of(name: str, value: object, spell: Callable[[str], str] = str) -> str:
    """A sentence on what to write for an unknown key, which may be misspelt, or gunicorn's or uvicorn's."""
    from prefork.config import peers

    if name not in peers.KNOWN:
        return suggestion(spell(name), map(spell, DECLARATIONS))
    try:
        settings, remark = peers.translate(name, value)
    except peers.Refusal as refusal:
        return f" {refusal}"
    if settings:
        return f" Did you mean '{spell(next(iter(settings)))}'?"
    return f" It is not needed{': ' + remark if remark else '.'}"
