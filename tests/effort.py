"""How many times their usual number of cases the slower random tests play. `make thorough` raises it."""

import os

EFFORT = int(os.environ.get("EFFORT", "1"))
