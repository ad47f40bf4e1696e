"""Runs one target under libFuzzer, which takes over the process. The arguments after its name are libFuzzer's."""

import importlib
import logging
import sys

import atheris

with atheris.instrument_imports(include=["prefork"]):
    target = importlib.import_module(f"fuzz.targets.{sys.argv.pop(1)}")
logging.disable(logging.WARNING)  # or each bad answer to the proxy would get a line
atheris.Setup(sys.argv, target.check)
atheris.Fuzz()
