"""The kernel back end's tests from other files, run again on Debian's kernels."""

from pathlib import Path

import pytest
import test_probe
from probing import shell
from test_probe import plain, subject  # noqa: F401

# The imported fixtures are named again as parameters.
# ruff: noqa: F811

QUICK_SCRIPTS = {"addresses", "children", "longjmp", "marks"}
SCRIPTS = [
    pytest.param(path, id=path.stem, marks=[] if path.stem in QUICK_SCRIPTS else pytest.mark.slow)
    for path in test_probe.SCRIPTS
]


def test_the_guest_runs_the_kernel_that_it_is_named_for(guest, request, tmp_path):
    version, flavor = request.node.callspec.params["guest"].split("-")
    (tmp_path / "question").write_text("uname -r")
    run = shell("sh question >answer; echo out; echo error >&2; exit 3", tmp_path)
    assert (run.returncode, run.stdout, run.stderr) == (3, "out\n", "error\n")
    release = (tmp_path / "answer").read_text()
    assert release.startswith(f"{version}.")
    assert release.endswith(f"-{flavor}-amd64\n")


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts(guest, script, subject, plain, tmp_path):
    guest.share(script, subject.parent, plain.parent)
    test_probe.test_a_script_gives_the_same_everywhere(script, "kernel", subject, plain, tmp_path)


@pytest.mark.slow
def test_statements_and_inlined_copies(guest, subject, plain):
    guest.share(subject.parent, plain.parent)
    test_probe.test_the_default_is_the_kernel_where_patches_do_not_serve(subject, plain)


def test_names_of_addresses(guest, subject):
    guest.share(subject.parent)
    test_probe.test_addresses_get_names_after_the_program_has_ended("kernel", subject)


@pytest.mark.slow
def test_exceptions_and_panics(guest, tmp_path):
    test_probe.test_exceptions_and_panics_cross_probes("kernel", tmp_path)


@pytest.mark.slow
def test_systemtaps_examples(guest, plain):
    names = ["general", "profiling"]
    guest.share(plain.parent, *(Path(test_probe.EXAMPLES, name) for name in names))
    test_probe.test_systemtaps_examples_run_unchanged(plain)
