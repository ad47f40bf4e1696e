"""Finding jobs by text, as it is stored or as a list shows it.

A list shows a call as Python, `mail('ann', cc=None)`, while a store has JSON, `[["ann"],{"cc":null}]`. So the
store is asked for one word that both spell alike, and what it finds is checked here against the whole text.
"""

import re
from typing import Any

from prefork.jobs import summary
from prefork.jobs.codec import MAX_BYTES
from prefork.jobs.job import Job

_CALLED = re.compile(r"^[\w.]+\((?=.*\w)")  # Every job of the task has this, so it would narrow nothing down.
_ESCAPE = re.compile(r"\\\w*")
_WORD = re.compile(r"""[^\s'"\\()\[\]{}=,:]+""")


class Search:
    """`clue` is for the store, and None lets every job through. If it is `exact`, the store's word is final."""

    def __init__(self, text: str) -> None:
        text = text.strip().removesuffix("…") or text
        words = _WORD.findall(_ESCAPE.sub(" ", _CALLED.sub("", text)))
        self.clue: str | None = max((w for w in words if w.lower() not in "none"), key=len, default=None)
        self.exact = self.clue == text
        self._text = _plain(text) or text

    def finds(self, job: Job[Any]) -> bool:
        record = job.record
        stored = (record.task, record.arguments, record.unique, record.error, record.result, record.message)
        return (
            self.exact
            or any(self._text in _plain(field) for field in stored if field)
            or self._text in _plain(summary.call(job, MAX_BYTES))
        )


def _plain(text: str) -> str:
    """A page shows any run of white space as one space."""
    return " ".join(text.lower().split())
