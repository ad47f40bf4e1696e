"""A request that will not be carried out."""


class Refusal(Exception):
    """The message is for the client, and is sent as {"error": …}."""

    def __init__(self, status: int, message: str, *headers: tuple[str, str]) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def no_such_job() -> Refusal:
    return Refusal(404, "There is no such job. It may have been removed.")


def wrong_method(*allowed: str) -> Refusal:
    return Refusal(405, f"Use {' or '.join(allowed)} here.", ("allow", ", ".join(allowed)))
