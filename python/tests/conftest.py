import importlib
from importlib.util import find_spec

import pytest
from needs import KINDS, SKIPPED, VARIABLE, lack, need_root
from traces import write_big


def pytest_configure(config):
    if unknown := SKIPPED - KINDS:
        raise pytest.UsageError(f"{VARIABLE} has {sorted(unknown)}; it takes {sorted(KINDS)}")
    # pytest imports the warning's module, and the command's tests must run without it.
    if find_spec("ichno"):
        config.addinivalue_line("filterwarnings", "error::ichno.TraceWarning")


def pytest_runtest_setup(item):
    if item.get_closest_marker("root"):
        need_root()


@pytest.fixture(scope="session")
def package():
    """The Python package, for a test among those of the command."""
    if not find_spec("ichno"):
        lack("package", "the Python package is not installed")
    return importlib.import_module("ichno")


@pytest.fixture(scope="session")
def big(tmp_path_factory):
    """Two streams of 100 packets of 1,000 events, whose `n` counts them in time order."""
    return write_big(tmp_path_factory.mktemp("big"), packets=100)


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """A terabyte of events that takes no room: each is a zero byte."""
    folder = tmp_path_factory.mktemp("endless")
    (folder / "metadata").write_text("""/* CTF 1.8 */
        trace { major = 1; minor = 8; byte_order = le; };
        stream { event.header := struct { integer { size = 8; } id; }; };
        event { name = zero; id = 0; }; event { name = never; id = 1; };""")
    with (folder / "stream").open("wb") as stream:
        stream.truncate(1 << 40)
    return folder
