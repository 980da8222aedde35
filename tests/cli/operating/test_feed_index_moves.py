"""A feed's index goes wherever its ledger goes."""

import shutil

import pytest

from kit.simulators import mem0_traffic
from kit.simulators.mem0_platform import KEY, Platform
from quietus.adapters.http.api import Api
from quietus.adapters.mem0.platform.store import Mem0Platform
from quietus.governance import Governor
from quietus.ledger.location import PostgresUrl

pytestmark = pytest.mark.slow
PAGES = 40


@pytest.fixture
def pages_to_erase(tmp_path):
    """Erases a user with a ledger, and returns how many pages of events that took. One is erased already."""

    def erase(ledger, number):
        platform.requests.clear()
        store = Mem0Platform(Api(platform.url, Mem0Platform.credentials(KEY)))
        with Governor(ledger, {"main": store}) as governor:
            *_, events = governor.forget(mem0_traffic.user(number)).stores[0].copies
        assert events.remaining == mem0_traffic.EVENTS_PER_USER
        return platform.count("GET /v1/events/")

    with Platform() as platform:
        mem0_traffic.give_past(platform.ours, PAGES * 100)
        assert erase(tmp_path / "ledger", 0) > PAGES
        yield erase


def test_a_restored_ledger_has_the_index(pages_to_erase, quietus, tmp_path):
    ledger, backup, keys = (tmp_path / name for name in ("ledger", "backup", "keys"))
    assert quietus("backup", "--ledger", ledger, "--out", backup).status == 0
    shutil.move(ledger, keys)
    assert quietus("restore", backup, "--ledger", ledger, "--keys", keys, "--accept-loss").status == 0
    assert pages_to_erase(ledger, 100) < 10


def test_the_index_outlasts_a_retired_root_key(pages_to_erase, quietus, tmp_path):
    for step in ("rotate", "retire"):
        assert quietus("keys", step, "root", "--ledger", tmp_path / "ledger").status == 0
    assert pages_to_erase(tmp_path / "ledger", 100) < 10


def test_a_migrated_ledger_has_the_index(pages_to_erase, quietus, new_tenant, tmp_path):
    url = new_tenant()
    for name in ("signing.key", "root.key"):
        shutil.copy(tmp_path / "ledger" / name, PostgresUrl.parse(url).keys)
    assert quietus("migrate", "--ledger", tmp_path / "ledger", "--to", url).status == 0
    assert pages_to_erase(url, 100) < 10
