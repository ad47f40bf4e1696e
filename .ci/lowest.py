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
