"""Runs scripts that were written for Babeltrace's `bt2` and `babeltrace` modules."""

import sys
from pathlib import Path

__all__ = ["install"]


def install() -> None:
    """Makes `import bt2` and `import babeltrace` give ichno's modules, in this process."""
    folder = Path(__file__).with_name("_modules")
    for name in ("bt2", "babeltrace"):
        module = sys.modules.get(name)
        if module and not Path(module.__file__ or "").is_relative_to(folder):
            raise ImportError(f"another {name} is already imported: call install() before that")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
