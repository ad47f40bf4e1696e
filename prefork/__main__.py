"""Where both `prefork` and `python -m prefork` begin."""

import sys

from prefork.process import launch


def main() -> None:
    launch.head_start(sys.argv[1:])
    from prefork import cli  # Only now, so that the template starts while this is imported.

    cli.main(prog_name="prefork")


if __name__ == "__main__":
    main()
