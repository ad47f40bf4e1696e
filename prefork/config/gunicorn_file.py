"""Answering a gunicorn.conf.py with the settings file that says the same. It is parsed, and never run."""

import ast
import json
from collections.abc import Iterator
from pathlib import Path

from prefork.config import files, peers
from prefork.config.settings import DECLARATIONS
from prefork.errors import PreforkError

_COMPUTED = "..."  # stands for a value that only running the file would give


def equivalent(path: Path) -> str:
    """A paragraph, whose lines after the first are TOML."""
    try:
        assigned = dict(_assignments(ast.parse(files.read_text(path))))
    except (PreforkError, SyntaxError, ValueError):
        assigned = {}
    lines = [line for name, value in assigned.items() for line in _as_toml(name, value)]
    return "\n".join([f"{path} is gunicorn's, and is not read. Say the same in prefork.toml:", *lines])


def _assignments(module: ast.Module) -> Iterator[tuple[str, object]]:
    """Each name that the file sets at its top level. One that is set under a condition counts as computed."""
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), value=ast.expr() as value
            ):
                try:
                    yield name, ast.literal_eval(value)
                except (ValueError, TypeError):
                    yield name, _COMPUTED
            case ast.FunctionDef(name):
                yield name, _COMPUTED
            case _:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        yield node.id, _COMPUTED


def _as_toml(name: str, value: object) -> Iterator[str]:
    if value is None or not (name in DECLARATIONS or name in peers.KNOWN):
        return
    try:
        settings, remark = peers.translate(name, value) if name in peers.KNOWN else ({name: value}, "")
    except peers.Refusal as refusal:
        yield f"# {name}: {refusal}"
        return
    if remark:
        yield f"# {name} is not needed: {remark}"
    for ours, translated in settings.items():
        if value == _COMPUTED:
            yield f"# {ours} = what the file computes for {name}"
        else:
            yield f"{ours} = {json.dumps(translated, ensure_ascii=False, default=str)}"
