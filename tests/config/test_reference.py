"""The docs agree with the declarations. To rewrite the table: python -m tests.config.test_reference"""

import re
from pathlib import Path

from prefork.config.settings import ALL, DECLARATIONS, flag

DOCS = Path(__file__).parents[2] / "docs"
HEADING = "| Flag | Default | Meaning | Commands | Reload applies it |\n|---|---|---|---|---|\n"


def current_page():
    rows = []
    for name, declared in DECLARATIONS.items():
        if declared.commands:
            short = f"`{declared.short}`, " if declared.short else ""
            cells = [
                f"{short}`{flag(name)} {declared.metavar}".rstrip() + "`",
                f"`{declared.default}`" if declared.default else "",
                declared.help.replace("*", r"\*") + (" Repeatable." if declared.separator else ""),
                "all" if declared.commands == ALL else ", ".join(declared.commands),
                "no" if declared.fixed else "yes",
            ]
            rows.append(f"| {' | '.join(cells)} |\n")
    return (DOCS / "settings.md").read_text().partition(HEADING)[0] + HEADING + "".join(rows)


def test_the_table_of_settings_is_current():
    assert (DOCS / "settings.md").read_text() == current_page(), __doc__


def test_the_migration_tables_name_only_flags_that_exist():
    ours = re.findall(r"(?m)^\|.*\|(.*)\|$", (DOCS / "migrating.md").read_text())
    named = set(re.findall(r"--[a-z][a-z-]+", " ".join(ours).replace("--no-", "--")))
    assert named and named <= set(map(flag, DECLARATIONS))


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(current_page())
