"""Each request runs in its own copy of one context, so that a context variable never leaks into the next."""

import sys
from contextvars import Context, copy_context


def base_context() -> Context:
    """Call this in the thread that will serve."""
    # Django keeps its cache clients in a context variable. Made here, they are shared, not reconnected each time.
    if (conf := sys.modules.get("django.conf")) and conf.settings.configured:
        try:
            __import__("django.core.cache", fromlist=["caches"]).caches.all()
        except Exception:
            pass  # A cache that is misconfigured fails when it is used, as under any server.
    return copy_context()
