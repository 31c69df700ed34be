"""Here each test runs on every system."""

from fnmatch import fnmatchcase

import pytest

from tests.support.systems import chosen, database_class

# Both run on PostgreSQL here, and these files test SQL that all databases share.
ON_POSTGRES = {"odbc", "redshift"}
SHARED_SQL = {"test_checks", "test_incremental", "test_merge", "test_rejects"}
# Between them they have every type and every mode.
ALWAYS_VERIFIED = {"test_histories", "test_types", "test_verify"}


def pytest_generate_tests(metafunc):
    if "system" in metafunc.fixturenames:
        needs_sql = metafunc.definition.get_closest_marker("sql")
        kinds = [kind for kind in chosen(metafunc.config) if database_class(kind).has_sql or not needs_sql]
        metafunc.parametrize("system", kinds)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A test that names no chosen system is left out, and one that is a system's gap must fail."""
    kinds, begun = chosen(config), set()
    for item in [item for item in items if item.path.parent.name == "conformance"]:
        named = [kind for kind in kinds if kind in getattr(getattr(item, "callspec", None), "params", {}).values()]
        if config.getoption("system") and not named:
            items.remove(item)
        for kind in ON_POSTGRES.intersection(named) if item.path.stem in SHARED_SQL else ():
            if (item.path, kind) in begun and not config.getoption("system"):
                item.add_marker(pytest.mark.thorough)
            begun.add((item.path, kind))
        for pattern, reason in (gap for kind in named for gap in database_class(kind).gaps.items()):
            if fnmatchcase(item.name, pattern.replace("[", "[[]")):
                item.add_marker(pytest.mark.xfail(reason=reason))


@pytest.fixture
def db(system, new_database, work):
    database = new_database(system)
    work.connect(db=database)
    return database


@pytest.fixture
def work(work, request):
    work.verifies = request.config.getoption("thorough") or request.path.stem in ALWAYS_VERIFIED
    return work
