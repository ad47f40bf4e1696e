"""Each worker keeps a cache of its own. The one that changes a value tells the others to forget theirs.

cd examples && prefork serve broadcast:handler
curl -X PUT -d blue localhost:8000/colour
curl localhost:8000/colour
"""

import sqlite3

from prefork import Request, Response, current_worker

database = sqlite3.connect("broadcast.db", isolation_level=None)
database.execute("CREATE TABLE IF NOT EXISTS pages (path TEXT PRIMARY KEY, body BLOB)")
cache: dict[str, bytes] = {}


def forget(message: dict[str, str]) -> None:
    cache.pop(message["changed"], None)


if worker := current_worker():
    worker.on("message", forget)


def handler(request: Request) -> Response:
    path = request.path
    if request.method == "PUT":
        database.execute("REPLACE INTO pages VALUES (?, ?)", (path, request.body))
        forget({"changed": path})
        if worker:
            worker.broadcast({"changed": path})
    if path not in cache:
        row = database.execute("SELECT body FROM pages WHERE path = ?", (path,)).fetchone()
        if not row:
            return Response("There is no such page.\n", status=404)
        cache[path] = row[0]
    return Response(cache[path], headers={"X-Worker": str(worker.id if worker else 0)})
