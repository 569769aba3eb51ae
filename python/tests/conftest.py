import pytest
from traces import write_big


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
