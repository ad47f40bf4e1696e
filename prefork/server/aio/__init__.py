"""Serving asynchronous apps. A worker imports this, and with it asyncio, only if its app is one."""
