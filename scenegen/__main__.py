"""`python -m scenegen` is equivalent to the `scenegen` command."""

import sys

from scenegen.cli import main

sys.exit(main())
