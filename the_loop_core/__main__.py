"""The `the-loop` command, also run as ``python -m the_loop_core``."""

from .cli.main import main

main()
