from exact.cli import main

main(prog_name="exact")
