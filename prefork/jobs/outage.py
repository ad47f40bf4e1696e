"""Trying a store again, without flooding the log."""

import logging

from prefork.jobs.errors import StoreError

logger = logging.getLogger("prefork.jobs")


class Outage:
    """Logs a store's failure and its recovery once each, however often it is tried in between."""

    def __init__(self) -> None:
        self.failures = 0

    def failed(self, error: StoreError) -> float:
        """Returns how long to wait before the next try."""
        if not self.failures:
            logger.warning("%s Trying again until it is back.", error)
        self.failures += 1
        return min(0.05 * self.failures, 0.5)

    def over(self) -> None:
        if self.failures:
            logger.info("The job store is back.")
            self.failures = 0
