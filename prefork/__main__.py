from prefork.cli import main

main(prog_name="prefork")
