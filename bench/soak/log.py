"""The server's standard error: a pipe whose reader can be made to stall, and the rules for what it says."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.soak.record import Record

RAISED = "errors raised while the log was stalled"
_EXPECTED_ERRORS = ("bad release", "on purpose")


class Log:
    """Copies all that is written to `inlet` into a file, until it is closed and every writer has gone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._outlet, self.inlet = os.pipe()
        self._flowing = threading.Event()
        self._flowing.set()
        self._reader = threading.Thread(target=self._copy, daemon=True)
        self._reader.start()

    def _copy(self) -> None:
        with open(self._outlet, "rb", 0) as pipe, self.path.open("wb", 0) as file:
            while self._flowing.wait() and (data := pipe.read(2**16)):
                file.write(data.replace(b"#", b""))  # the padding of the errors that the app raises

    @contextmanager
    def stalled(self) -> Iterator[None]:
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self) -> None:
        os.close(self.inlet)
        self._reader.join(5)

    def audit(self, record: Record) -> None:
        """A traceback that no release or request asked for is the server's own. One that is lost is counted."""
        text = self.path.read_text(errors="replace")
        for entry in re.split(r"\n(?=\d{4}-\d\d-\d\d )", text):
            record.counts["recycles"] += "recycl" in entry.lower()
            if "Traceback (most recent call last)" in entry and not any(map(entry.count, _EXPECTED_ERRORS)):
                record.faults.append(f"The log has a traceback: {entry[-1500:]}")
        logged = text.count("RuntimeError: on purpose")
        owned_up = sum(int(count.replace(",", "")) for count in re.findall(r"Dropped ([\d,]+) ", text))
        if (lost := record.counts[RAISED] - logged) > owned_up:
            record.faults.append(
                f"The stalled log lost {lost} tracebacks, and counted {owned_up} dropped lines."
            )
