"""The `ichno` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python changed these two, and the programs that ichno starts would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = "ichno" if __name__ == "__main__" else sys.argv[0]
    sys.exit(_native.run_command([program, *sys.argv[1:]]))


if __name__ == "__main__":
    main()
