"""How long to wait before starting again what keeps failing. The wait doubles with each failure in a row."""

from prefork.supervisor.records import Release, Slot, WorkerRecord

STABLE = 1.0  # a worker that crashes after living this long is not in a crash loop
FREE_CRASHES = 3  # in a row, before any delay
FIRST_DELAY = 0.1
LONGEST_BOOT_DELAY = 5.0
LONGEST_CRASH_DELAY = 1.0  # it could start, so the crashes may be the work of a few requests


def after_exit(worker: WorkerRecord, now: float, blameless: bool) -> float:
    """Count a failure against a worker's slot, and say how long that must now stay empty."""
    slot = worker.slot
    if not worker.was_ready:
        return after_failed_start(slot, now)
    slot.failures = 1 if blameless or now - worker.born >= STABLE else slot.failures + 1
    delay = _delay(slot.failures - FREE_CRASHES, LONGEST_CRASH_DELAY)
    slot.not_before = now + delay
    return delay


def after_failed_start(of: Slot | Release, now: float) -> float:
    """The same, for a slot whose worker never got ready or a release whose template never loaded."""
    of.failures += 1
    delay = _delay(of.failures, LONGEST_BOOT_DELAY)
    of.not_before = now + delay
    return delay


def _delay(failures: int, longest: float) -> float:
    return min(FIRST_DELAY * 2.0 ** min(failures - 1, 16), longest) if failures > 0 else 0.0
