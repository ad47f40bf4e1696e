"""Serving HTTP inside a worker.

A `Lane` is one serving thread. It takes connections (`intake`), runs each as a `Connection`, and hands every
request to an `App` (`exchange`). Handlers, WSGI, ASGI, static files and the proxy are all such apps.
"""
