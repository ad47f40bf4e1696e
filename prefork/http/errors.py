"""Errors that say whose fault they were."""


class BadMessage(Exception):
    """The peer broke a rule or passed a limit. `status` and `headers` are those of the answer."""

    def __init__(self, status: int, reason: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers


class BadResponse(RuntimeError):
    """The app tried to send something that would not be the response it meant."""
