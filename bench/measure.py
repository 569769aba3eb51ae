"""Runs commands, and prints figures beside their targets."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent
ICHNO = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/ichno"

Command = Sequence[str | Path]


def output(command: Command, quiet: bool = False) -> str:
    return subprocess.check_output(command, stderr=subprocess.DEVNULL if quiet else None, text=True)


def medians(*measures: Callable[[], float], rounds: int = 7) -> list[float]:
    """The measures take turns, so that a machine whose speed drifts affects all."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def seconds(command: Command) -> float:
    """Wall time, with the output thrown away."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def median_seconds(command: Command, runs: int = 5) -> float:
    return statistics.median(seconds(command) for _ in range(runs))


def side_by_side(ours: Command, peer: Command) -> tuple[float, float]:
    """Our runs surround the peer's, so that a machine whose speed drifts affects both."""
    seconds(ours)
    before = [seconds(ours) for _ in range(3)]
    theirs = seconds(peer)
    return statistics.median(before + [seconds(ours) for _ in range(3)]), theirs


def peak_megabytes(command: Command) -> float:
    """Peak resident memory, under the usual limit of 1,024 descriptors."""
    limited: Command = ["prlimit", "--nofile=1024", "/usr/bin/time", "--format=%M", *command]
    run = subprocess.run(limited, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    return int(run.stderr.split()[-1]) * 1024 / 1e6


class Report:
    def __init__(self) -> None:
        self.row("work", "measured", "target", "", "")

    def row(self, work: str, measured: str, target: str, verdict: str, detail: str) -> None:
        print(f"{work:46} {measured:>11} {target:>13}  {verdict:6} {detail}".rstrip(), flush=True)

    def at_least(self, work: str, value: float, target: float, unit: str, detail: str = "") -> None:
        verdict = "met" if value >= target else "MISSED"
        self.row(work, f"{value:.3g}{unit}", f">= {target:.3g}{unit}", verdict, detail)

    def at_most(self, work: str, value: float, target: float, unit: str, detail: str = "") -> None:
        verdict = "met" if value <= target else "MISSED"
        self.row(work, f"{value:.3g}{unit}", f"<= {target:.3g}{unit}", verdict, detail)
