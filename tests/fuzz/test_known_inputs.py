"""Each fuzz target's seeds, and every input that it has ever failed on."""

import importlib

import pytest

from fuzz.targets import NAMES, known_inputs


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param(name, data, id=f"{name}-{n}")
        for name in NAMES
        for n, data in enumerate(known_inputs(name))
    ],
)
def test_the_target_passes(name, data):
    importlib.import_module(f"fuzz.targets.{name}").check(data)
