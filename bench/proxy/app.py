"""A backend that takes DELAY seconds, appends each body to the file LEDGER, and says which server it is."""

import asyncio
import os

from prefork import Request

_DELAY = float(os.environ["DELAY"])
_LEDGER = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


async def handler(request: Request) -> str:
    if request.body:
        os.write(_LEDGER, request.body + b"\n")
    await asyncio.sleep(_DELAY)
    return os.environ["PORT"]
