"""`python -m argrad` is the `argrad` command."""

from argrad.cli import main

main()
