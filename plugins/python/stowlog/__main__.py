"""The `stowlog` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would only set a flag, which the command never looks at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["stowlog", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
