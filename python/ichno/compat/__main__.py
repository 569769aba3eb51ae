"""usage: python -m ichno.compat SCRIPT [ARG...]
       python -m ichno.compat -m MODULE [ARG...]

Runs a script with ichno in the place of the modules bt2 and babeltrace.
"""

import os
import runpy
import sys

from . import install


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(__doc__, end="")
        case ["-m", module, *arguments]:
            install()
            sys.argv[1:] = arguments
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            del sys.argv[0]
            # As under `python SCRIPT`, it can import the modules beside it.
            if not getattr(sys.flags, "safe_path", False):
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            install()
            runpy.run_path(script, run_name="__main__")
        case words:
            print(f"error: there is no script {words[0]}" if words else __doc__, file=sys.stderr)
            sys.exit(2)


main()
