"""Runs the suites named on the command line, or all of them."""

import argparse
import tempfile
from pathlib import Path

from . import analysis, kernel, probing, python, reading, recording, ros2, running, scripts, viewing
from .measure import Report

SUITES = {
    "reading": reading.run,
    "recording": recording.run,
    "python": python.run,
    "analysis": analysis.run,
    "ros2": ros2.run,
    "probing": probing.run,
    "kernel": kernel.run,
    "scripts": scripts.run,
    "running": running.run,
    "viewing": viewing.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    names = parser.parse_args().suites or list(SUITES)
    for name in set(names) - set(SUITES):
        parser.error(f"no suite is named {name}")
    report = Report()
    for name in names:
        with tempfile.TemporaryDirectory(prefix="ichno-bench-") as folder:
            # Under root, LTTng records as nobody, who must be able to enter.
            Path(folder).chmod(0o755)
            SUITES[name](Path(folder), report)


main()
