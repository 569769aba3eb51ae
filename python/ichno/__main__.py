"""The `ichno` command."""

import os
import signal
import sys

from . import _native


def main() -> None:
    # Python changed these two, and the programs that ichno starts would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = "ichno" if __name__ == "__main__" else sys.argv[0]
    # Sessions and stand-ins start it again, from any folder and with any search path.
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    start = f"import sys; sys.path[0] = {packages!r}; from ichno.__main__ import main; main()"
    own_command = [sys.executable, "-c", start]
    sys.exit(_native.run_command([program, *sys.argv[1:]], own_command))


if __name__ == "__main__":
    main()
