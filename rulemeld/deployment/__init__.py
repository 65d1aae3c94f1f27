"""Real sites: the lead's SuperLink and the sites' SuperNodes."""

import sys

from rulemeld.errors import InputError

if sys.platform != "linux":  # before any module here imports what only Linux has
    raise InputError("A study and its sites need Linux. On Windows, use WSL 2.")
