"""What holds for every test: no telemetry, nothing in the home folder, the same cases on each run."""

import atexit
import gc
import os
import shutil
import sys
import tempfile
from collections import Counter

import pytest
from hypothesis import settings

from kit import needs

# The SDKs read these when they are imported, which is before any fixture runs.
os.environ["MEM0_TELEMETRY"] = "false"
os.environ["GRAPHITI_TELEMETRY_ENABLED"] = "false"
os.environ["ANONYMIZED_TELEMETRY"] = "False"
os.environ["MEM0_DIR"] = tempfile.mkdtemp(prefix="quietus-mem0-")
os.environ["XDG_STATE_HOME"] = os.environ["MEM0_DIR"]
atexit.register(shutil.rmtree, os.environ["MEM0_DIR"], ignore_errors=True)

# Without bytecode, compiling the SDKs would be most of collection, and of each child process's time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile("quietus", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("quietus")

SLOW_LEFT_OUT = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests, as CI does")


def _runs_slow_tests(config):
    return bool(config.getoption("--slow") or os.environ.get("CI"))


def pytest_configure(config):
    needs.may_install = _runs_slow_tests(config)
    config.addinivalue_line("markers", "on_both: also runs with $QUIETUS_LEDGER on PostgreSQL")
    config.addinivalue_line("markers", "stores_table: gives a row of the table in docs/stores/README.md")
    config.addinivalue_line("markers", "folder_only: but not this test, which handles the ledger's files")


def pytest_generate_tests(metafunc):
    """A test runs on both storages if it takes `location` and not `folder`, or is marked `on_both`."""
    storages = ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "location" in metafunc.fixturenames and "folder" not in metafunc.fixturenames:
        metafunc.parametrize("location", storages, indirect=True)
    elif "on_both" in marks and "folder_only" not in marks:
        metafunc.parametrize("_own_environment", storages, indirect=True)


@pytest.fixture
def location(request, tmp_path):
    """Where to make a ledger."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return tmp_path / "ledger"
    return request.getfixturevalue("new_tenant")()


@pytest.fixture
def new_tenant(tmp_path_factory):
    """Gives the URL of a ledger on PostgreSQL that is yet to be made, with keys of its own."""
    from kit.postgres import tenants

    with tenants(tmp_path_factory) as new_tenant:
        yield new_tenant


@pytest.fixture(scope="session")
def application_role():
    """Tests that are `on_both` have only what `quietus init --grant` gives."""
    from kit.postgres import role

    with role() as name:
        yield name


@pytest.hookimpl(trylast=True)  # After -k and -m, so that the count is of tests that were asked for.
def pytest_collection_modifyitems(config, items):
    if _runs_slow_tests(config):
        return
    slow = [item for item in items if item.get_closest_marker("slow")]
    items[:] = [item for item in items if not item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
    config.stash[SLOW_LEFT_OUT] = getattr(config, "workeroutput", {})["slow_left_out"] = len(slow)


def pytest_collection_finish():
    gc.freeze()  # Or each full garbage collection would walk all that the SDKs imported.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Put full garbage collections off until the test has ended: one can outlast a short time-out."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1_000_000)
    try:
        return (yield)
    finally:
        gc.set_threshold(*thresholds)


def pytest_testnodedown(node):
    """Under xdist only the workers collect, and each of them leaves out the same tests."""
    node.config.stash[SLOW_LEFT_OUT] = getattr(node, "workeroutput", {}).get("slow_left_out", 0)


def pytest_terminal_summary(terminalreporter, config):
    """Say what did not run, in one line for each reason. `-rs` says where those tests are."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} skipped: {reason.removeprefix('Skipped: ')}", yellow=True)
    if count := config.stash.get(SLOW_LEFT_OUT, 0):
        terminalreporter.line(f"{count} slow tests were left out: they run in CI, or with --slow")


@pytest.fixture(autouse=True)
def _no_certificate_authorities(request, monkeypatch):
    """Each httpx client would take 50 ms to load them. Only slow tests, which install things, need them."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", os.path.dirname(__file__))


@pytest.fixture(autouse=True)
def _own_environment(request, monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("QUIETUS_")]:
        monkeypatch.delenv(name)
    if getattr(request, "param", "sqlite") == "sqlite":
        monkeypatch.setenv("QUIETUS_LEDGER", str(tmp_path_factory.mktemp("default") / "ledger"))
    else:
        from kit.postgres import granted

        role = request.getfixturevalue("application_role")
        monkeypatch.setenv("QUIETUS_LEDGER", granted(request.getfixturevalue("new_tenant")(lease=2), role))
