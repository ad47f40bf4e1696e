"""Each target has `check(data)`, which raises if the product misbehaves, sample `SEEDS`, and `WORDS` to try."""

import importlib
from pathlib import Path

NAMES = ("connection", "relay", "http2", "http2_fields", "proxy_protocol", "channel", "control")
FINDINGS = Path(__file__).parents[1] / "findings"


def known_inputs(name: str) -> list[bytes]:
    """Its seeds, and every input that it has ever failed on."""
    seeds: list[bytes] = importlib.import_module(f"{__name__}.{name}").SEEDS
    return seeds + [path.read_bytes() for path in sorted((FINDINGS / name).glob("*"))]
