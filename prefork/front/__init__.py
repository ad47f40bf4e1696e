"""The front: the process in which a client's connection ends, when it has state that no worker could take over.

    client ══ TLS, HTTP/2 or 1.1 ══ front ── HTTP/1.1 on socket pairs ──▶ the master's desk ──▶ any free worker

Each request rides an ordinary lendable connection, so lending keeps its promises with no new rule. A front never
imports the app, and a reload leaves it alone.

`lane` takes connections and `greeting` finds out what they speak; `forwarding` sends their requests on, except
those that `redirect` answers. The workers' side is `prefork.server.fronted`, and the master's `supervisor.fronts`.
"""
