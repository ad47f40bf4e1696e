"""`python -m bench.jobs` is short for `python -m bench jobs`."""

import sys

from bench.__main__ import main

main(["jobs", *sys.argv[1:]], prog_name="python -m bench")
