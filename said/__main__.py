"""The entry point of `python -m said`, which is equivalent to the `said` command and is what torchrun starts."""

import sys

from said.cli import main

sys.exit(main())
