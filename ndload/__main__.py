"""`python -m ndload`."""

import sys

from ndload.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
