"""granian follows X-Forwarded-For through a wrapper and not a flag. This is BENCH_APP in that wrapper."""

import os
import pkgutil
from typing import Any

from granian.utils import proxies

_name = os.environ["BENCH_APP"]
_wrap: Any = proxies.wrap_wsgi_with_proxy_headers if "wsgi" in _name else proxies.wrap_asgi_with_proxy_headers
app = _wrap(pkgutil.resolve_name(_name), trusted_hosts="*")
