"""Serving HTTP inside a worker.

A `Lane` is one serving thread. It holds each client's socket as a `Transport`, on which a `Session` speaks the
protocol (`http1`). The session hands each `Request` to an app, and a request is all that an app ever sees.
"""
