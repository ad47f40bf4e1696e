"""Fuzz each TARGET, or all of them, with atheris. Needs `pip install -e '.[fuzz]'`.

An input that fails is saved in fuzz/findings/TARGET/, where the tests replay it from then on.
"""

import importlib
import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from fuzz.targets import FINDINGS, NAMES, known_inputs


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, type=click.Choice(NAMES))
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(1), help="For each target.")
def main(targets: tuple[str, ...], seconds: int) -> None:
    if not importlib.util.find_spec("atheris"):
        raise click.ClickException("atheris is not installed. Run: pip install -e '.[fuzz]'")
    failed = [name for name in targets or NAMES if not _fuzz(name, seconds)]
    if failed:
        raise click.ClickException(f"Found a fault in: {', '.join(failed)}.")


def _fuzz(name: str, seconds: int) -> bool:
    (FINDINGS / name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        corpus, words = Path(scratch, "corpus"), Path(scratch, "words")
        corpus.mkdir()
        for number, data in enumerate(known_inputs(name)):
            (corpus / str(number)).write_bytes(data)
        vocabulary = importlib.import_module(f"fuzz.targets.{name}").WORDS
        words.write_text(
            "".join('"{}"\n'.format("".join(f"\\x{b:02x}" for b in word)) for word in vocabulary)
        )
        flags = {
            "max_total_time": seconds,
            "timeout": 20,
            "max_len": 2048,
            "dict": words,
            "artifact_prefix": f"{FINDINGS / name}/",
            "print_final_stats": 1,
            "verbosity": 0,
        }
        command = [sys.executable, "-m", "fuzz.engine", name, str(corpus)]
        command += [f"-{flag}={value}" for flag, value in flags.items()]
        run = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=FINDINGS.parents[1]
        )
    output = run.stdout.decode(errors="replace")
    count = re.search(r"number_of_executed_units: (\d+)", output)
    if run.returncode or not count:
        click.echo(f"{name}: failed\n{output[-5000:]}")
        return False
    click.echo(f"{name}: {int(count[1]):,} inputs, no fault")
    return True


main()
