"""`python -m rollick`."""

import sys

from rollick.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
