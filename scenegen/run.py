"""`python -m scenegen.run RECIPE` is equivalent to `scenegen run RECIPE`."""

import sys

from scenegen.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
