"""Print pip constraints that hold each of prefork's own dependencies at the lowest version that it allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for_users = extras.keys() - {"test", "bench", "fuzz", "dev"}
for requirement in project["dependencies"] + [each for name in sorted(for_users) for each in extras[name]]:
    if floor := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")

# Those floors leave the tests only old releases of Quart and Litestar. That Quart cannot import a newer Werkzeug,
# and pip would download every later Litestar before it found that one.
print("werkzeug<3", "litestar<2.2", sep="\n")
