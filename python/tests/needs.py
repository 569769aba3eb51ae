"""What tests need from the machine. A test that lacks something fails, unless told to skip."""

import os
import shutil

import pytest

VARIABLE = "ICHNO_TEST_SKIP"
KINDS = {"corpus", "guest", "package", "programs", "root"}
SKIPPED = set(filter(None, os.environ.get(VARIABLE, "").split(",")))
IS_ROOT = os.geteuid() == 0


def skip_if_told(kind):
    if kind in SKIPPED:
        pytest.skip(f"{VARIABLE} has `{kind}`")


def lack(kind, reason):
    skip_if_told(kind)
    pytest.fail(f"{reason}; add `{kind}` to {VARIABLE} to skip such tests", pytrace=False)


def need_root():
    skip_if_told("root")
    if not IS_ROOT:
        lack("root", "this test needs root")


def need_program(name):
    """Returns the program's path. Servers are in `sbin`, which is not on every user's path."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    return path or lack("programs", f"{name} is not installed")
