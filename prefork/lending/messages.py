"""What the master and its lanes send each other. Each record has a fixed size, and is written whole."""

import struct

# Master to workers, on the ready queue, with the descriptor: ticket, listener, when the request arrived.
OFFER = struct.Struct("=QQd")

# Master to one worker, on its line: there is work that nobody has taken.
BELL = b"!"

# Worker to master, on its line: operation, listener (or lane), ticket.
NOTICE = struct.Struct("=IIQ")
ADOPT = 1  # keep a copy of this new connection, which counts as lent to me; the descriptor comes along
RETURN = 2  # I no longer serve it; watch it
RETURN_UNUSED = 3  # the same, and it has yet to send its first request
RELEASE = 4  # close your copy
ABANDONED = 5  # its client left while it was on offer, and I have not read from it
HOLD_ESCROW = 6  # here is the far end of this lane's escrow

MOST_NOTICES = 120  # in one write: up to 2 KB, every system takes a write whole or not at all


def first_ticket(worker_id: int, lane: int) -> int:
    """Where a lane starts numbering the connections that it has the master adopt. The master's own start at 1."""
    return 1 << 63 | (worker_id % (1 << 19)) << 44 | lane << 36
