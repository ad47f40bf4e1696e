"""When a client has been too slow.

Only time in which the lane was attending counts against a client: while a synchronous app ran, nobody was reading.
"""

from prefork.http.errors import BadMessage
from prefork.server.connection import LINGERING, READY, SERVING, Connection

MIN_RATE = 500  # bytes a second
_LINGER = 2.0


def check_pace(conn: Connection, attended: float) -> None:
    """Charge a connection that is not resting for `attended` more seconds, and end it if it owes too much."""
    limit = conn.lane.settings.client_timeout
    since, debt = conn.debt
    debt = (debt if since == conn.since else 0.0) + attended
    moved, conn.moved = conn.moved, 0
    if conn.phase == READY:
        pass  # A head has a fixed time, however it trickles.
    elif conn.phase == LINGERING:
        debt = 0 if moved and conn.lane.now - conn.since < limit else debt
        limit = min(limit, _LINGER)
    elif conn.backlog or (conn.reader.body_left and conn.reading):
        # Credit carries over, because a slow reader's window opens in large steps.
        debt = max(debt - moved / MIN_RATE, -limit)
    else:
        debt = 0  # It is the app that is being waited for.
    conn.debt = (conn.since, debt)
    if debt < limit:
        return
    if conn.backlog:
        conn.close(reset=True)
    elif conn.phase in (READY, SERVING):
        conn.refuse(BadMessage(408, "The request took too long to arrive."))
    else:
        conn.close()
