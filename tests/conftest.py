import gc
import itertools
from contextlib import ExitStack, closing
from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.support.pipelines import scratch  # noqa: F401
from tests.support.s3 import bucket, s3_server  # noqa: F401
from tests.support.servers import server
from tests.support.spreading import surplus
from tests.support.systems import CORE, database_class
from tests.support.widening import origin  # noqa: F401
from tests.support.workspace import Workspace


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="add the slow variations of the tests")
    parser.addoption("--on-cluster", action="store_true", help="give every project a local Dask cluster")
    parser.addoption(
        "--system", action="append", help="run tests/conformance on this kind of system, or module:Class, alone"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "spread(times=1, whole=None): by default, only enough cases to use each value")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
        spare = surplus(items)
        items[:] = [item for item in items if item not in spare]
    # The longest go first, or one core would finish them alone.
    items.sort(key=lambda item: item.path.name != "test_plugin.py")


def pytest_collection_finish():
    # Each search for garbage would otherwise walk through every test and every imported module.
    gc.freeze()


@pytest.fixture(scope="session")
def admin():
    """Gives a server's administrator, and starts the server on first use."""
    started = {}
    with ExitStack() as stack:

        def get(kind):
            if kind not in started:
                started[kind] = stack.enter_context(closing(database_class(kind)(stack.enter_context(server(kind)))))
            return started[kind]

        yield get


@pytest.fixture
def new_database(admin, tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:

        def new(kind):
            return stack.enter_context(database_class(kind).new(admin, tmp_path / str(next(numbers))))

        yield new


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes, on loopback alone. One that dies is started again."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        yield local


@pytest.fixture
def work(tmp_path, new_database, request):
    # It closes before the databases are dropped, which a process left running could block.
    with closing(Workspace(tmp_path / "project")) as workspace:
        if request.config.getoption("on_cluster"):
            workspace.settings["scheduler"] = request.getfixturevalue("cluster").scheduler_address
        yield workspace


@pytest.fixture(params=CORE)
def db(request, new_database, work):
    """Each kind of database in turn, as the connection "db"."""
    database = new_database(request.param)
    work.connect(db=database)
    return database


def _one_kind(kind):
    @pytest.fixture(name=kind)
    def one(new_database, work):
        database = new_database(kind)
        work.connect(**{kind: database})
        return database

    return one


# Each is also the connection of that name.
sqlite, postgres, mysql = map(_one_kind, CORE)


@pytest.fixture
def small_slices(monkeypatch):
    """Even a few rows are then cut into slices for worker processes."""
    monkeypatch.setenv("POPETL_SLICE_BYTES", "200")


@pytest.fixture
def today(monkeypatch):
    """The day on which each run in this process starts, so that no midnight falls within a test.

    The clock itself stays, as servers compare it with theirs.
    """
    noon = datetime(2026, 1, 2, 12)
    monkeypatch.setattr("popetl.steps.context.datetime", SimpleNamespace(now=lambda: noon))
    return noon.date()
