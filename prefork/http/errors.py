"""Errors that say whose fault they were."""


class BadMessage(Exception):
    """The peer broke a rule or passed a limit. `status` is the answer, after which the connection closes."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class BadResponse(RuntimeError):
    """The app tried to send something that would not be the response it meant."""
