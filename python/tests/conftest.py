import pytest
from traces import write_big


@pytest.fixture(scope="session")
def big(tmp_path_factory):
    """Two streams of 100 packets of 1,000 events, whose `n` counts them in time order."""
    return write_big(tmp_path_factory.mktemp("big"), packets=100)
