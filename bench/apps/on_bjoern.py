"""bjoern has no command line. This is one: `python -m bench.apps.on_bjoern MODULE:APP ADDRESS`."""

import importlib
import pkgutil
import sys

if __name__ == "__main__":
    app, address = pkgutil.resolve_name(sys.argv[1]), sys.argv[2]
    host, _, port = address.rpartition(":")
    where = (address,) if host == "unix" else (host, int(port))
    importlib.import_module("bjoern").run(app, *where)
