import importlib
from importlib.util import find_spec

import arm
import paging
import probing
import pytest
from guests import GUESTS, MACHINES, Guest, WholeRun
from needs import KINDS, SKIPPED, VARIABLE, lack, need_root, skip_if_told
from running import World, build_servers
from traces import write_big


def pytest_configure(config):
    if unknown := SKIPPED - KINDS:
        raise pytest.UsageError(f"{VARIABLE} has {sorted(unknown)}; it takes {sorted(KINDS)}")
    # pytest imports the warning's module, and the command's tests must run without it.
    if find_spec("ichno"):
        config.addinivalue_line("filterwarnings", "error::ichno.TraceWarning")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if arm.IS_ON or not item.get_closest_marker("only_arm")]
    # Any guest test after one of these would wait for another boot.
    items.sort(key=lambda item: item.get_closest_marker("spoils_guest") is not None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("root"):
        need_root()
    if item.get_closest_marker("guest"):
        skip_if_told("guest")


@pytest.fixture(scope="session")
def package():
    """The Python package, for a test among those of the command."""
    if not find_spec("ichno"):
        lack("package", "the Python package is not installed")
    return importlib.import_module("ichno")


@pytest.fixture(scope="session")
def guest_pool():
    """The guests by name. Each boots once, and serves every test."""
    pool = {}
    yield pool
    for guest in pool.values():
        guest.stop()


@pytest.fixture(scope="session", autouse=arm.IS_ON)
def arm_run(guest_pool, tmp_path_factory):
    guest_pool[arm.KERNEL] = Guest(arm.KERNEL, tmp_path_factory.mktemp("guest"))
    run = WholeRun(guest_pool[arm.KERNEL], tmp_path_factory.getbasetemp())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probing, "run_on_machine", run.execute)
        yield run


@pytest.fixture(autouse=arm.IS_ON)
def arm_folder(arm_run, tmp_path):
    arm_run.test_folder = tmp_path
    yield
    arm_run.test_folder = None


@pytest.fixture
def move_to(guest_pool, tmp_path_factory, tmp_path, monkeypatch):
    def move(name):
        if name not in guest_pool:
            guest_pool[name] = Guest(name, tmp_path_factory.mktemp("guest"))
        guest = guest_pool[name]
        guest.enter(tmp_path)
        if not arm.IS_ON:
            monkeypatch.setattr(probing, "run_on_machine", guest.run)
        return guest

    return move


@pytest.fixture(params=GUESTS)
def guest(request, move_to):
    """Runs the test on each other kernel: what it starts through `probing` runs there."""
    return move_to(request.param)


@pytest.fixture(params=MACHINES)
def machine(request, move_to):
    """Runs the test as root on the host, and then as `guest` does."""
    if request.param != "host":
        move_to(request.param)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """`serving.c`, by its tracer."""
    return build_servers(tmp_path_factory.mktemp("servers"))


@pytest.fixture
def world(servers, tmp_path, monkeypatch):
    """The test's sessions see only the test's programs."""
    for variable in ["ICHNO_HOME", "LTTNG_HOME"]:
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.chdir(tmp_path)
    world = World(tmp_path, servers)
    yield world
    world.end()


@pytest.fixture(scope="session")
def big(tmp_path_factory):
    """Two streams of 100 packets of 1,000 events, whose `n` counts them in time order."""
    return write_big(tmp_path_factory.mktemp("big"), packets=100)


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """A terabyte of events that takes no room: each is two zero bytes."""
    folder = tmp_path_factory.mktemp("endless")
    (folder / "metadata").write_text("""/* CTF 1.8 */
        trace { major = 1; minor = 8; byte_order = le; };
        clock { name = c; freq = 1000000000; };
        stream { event.header := struct {
            integer { size = 8; } id; integer { size = 8; map = clock.c.value; } timestamp; }; };
        event { name = zero; id = 0; }; event { name = never; id = 1; };""")
    with (folder / "stream").open("wb") as stream:
        stream.truncate(1 << 40)
    return folder


@pytest.fixture(scope="module", params=paging.BROWSERS)
def browser(request):
    with paging.launched(request.param) as launched:
        yield launched


@pytest.fixture
def view(browser):
    with paging.opener(browser) as open_page:
        yield open_page


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The viewer keeps indexes there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
