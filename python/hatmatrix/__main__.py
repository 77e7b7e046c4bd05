"""Runs the command as ``python -m hatmatrix``."""

import sys

from hatmatrix.cli import main

if __name__ == "__main__":
    sys.exit(main())
