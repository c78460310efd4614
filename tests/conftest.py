"""Fixtures. All tests share one server, unless they start their own with Cluster.temporary."""

import re

import pytest
from native import load_events

from harness.cluster import Cluster
from harness.files import server_folder
from harness.installation import Installation
from harness.tables import LAYOUTS
from harness.twins import Twins

INSTALLATION = pytest.StashKey()
RECOVERY_NOISE = "not yet accepting|Consistent recovery"
SETTINGS = {
    "fsync": "off",
    "autovacuum": "off",
    "jit": "off",
    "shared_buffers": "256MB",
    "max_prepared_transactions": 10,
    "statement_timeout": "120s",
}


def pytest_sessionstart(session):
    # pytest-xdist starts its workers once the first process has built the extension.
    prepare = Installation.stage if hasattr(session.config, "workerinput") else Installation.build
    try:
        session.config.stash[INSTALLATION] = prepare("dev")
    except SystemExit as failure:
        pytest.exit(str(failure), returncode=1)


@pytest.fixture(scope="session")
def installation(pytestconfig):
    return pytestconfig.stash[INSTALLATION]


@pytest.fixture(scope="session")
def cluster(installation):
    with Cluster.temporary(installation, SETTINGS) as cluster:
        Twins.create_databases(cluster)
        yield cluster


@pytest.fixture(autouse=True)
def no_crash_or_leak(cluster):
    yield
    if trouble := cluster.new_trouble():
        cluster.wait_until_ready()
        log = [line for line in cluster.read_log().splitlines() if not re.search(RECOVERY_NOISE, line)]
        pytest.fail("\n".join([*trouble, "", *log[-30:]]), pytrace=False)


@pytest.fixture
def twins(cluster):
    with Twins.in_new_schema(cluster) as twins:
        yield twins


@pytest.fixture(scope="module")
def module_twins(cluster):
    """For tables that a file's tests load once and share."""
    with Twins.in_new_schema(cluster) as twins:
        yield twins


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture
def db(twins):
    """A psycopg connection in a new schema, where tables are columnar by default."""
    return twins.columnar


@pytest.fixture(scope="module")
def events(module_twins):
    return load_events(module_twins)


@pytest.fixture
def session(events):
    """For tests that change settings or rows."""
    session = events.connect()
    yield session
    session.close()


@pytest.fixture
def folder():
    """For files that the server reads or writes."""
    with server_folder() as path:
        yield path
