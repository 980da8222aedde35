"""Sealing over HTTP, in the console, in a batch of requests, and on a ledger that has moved."""

import pytest

from kit.console import worker
from kit.needs import postgres_url
from kit.sealing import found, remember, texts
from kit.servers.databases import new_database
from quietus.governance.auth import Role
from quietus.ledger import Ledger
from quietus.ledger.admin.migration import migrate
from quietus.ledger.admin.rotation import retire, rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.wrap import governor, wrap

pytestmark = pytest.mark.slow


def test_the_api_seals_and_the_console_says_what_became_of_the_key(raw, ledger, tmp_path):
    remember(raw, "ada", "Likes tea")
    memory = wrap(raw, ledger=ledger, seal=True)
    with worker(tmp_path, raw) as browser:
        token = browser.access.create("dpo", Role.ADMIN)
        [report] = browser.post("/v1/wrap/seal", json={}, headers={"Authorization": f"Bearer {token}"}).json()
        assert (report["state"], report["converted"]) == ("sealed", 1)
        receipt = memory.forget("ada")
        browser.submit("/sign-in", token=token)
        page = browser.open("/receipt", id=receipt.certificate.certificate_id).text
        assert "once had this person" in page
        assert f"final once the root key {receipt.sealing.root_key} is retired" in page
        timeline = browser.submit("/timeline", subject_id="ada").text
        assert "The key to their encrypted words was destroyed" in timeline
        assert "Another step" not in timeline


def test_a_batch_destroys_the_key_of_each_alias_and_nobody_elses(memory):
    requests = governor(memory).requests
    for user in "ada", "ada2", "bob", "eve":
        remember(memory, user, "Likes tea")
    for user in "ada", "bob":
        requests.submit(user, user)
    requests.resolve("ada", "ada", "ada2")
    assert [each.request.status for each in requests.run_together()] == ["done"] * 2
    for user in "ada", "ada2", "bob":
        assert "seal_key_end" in [each.type for each in governor(memory).timeline(user)]
    assert texts(memory, "eve") == ["Likes tea"]


def test_the_keys_outlive_a_move_to_postgresql_and_a_new_root_key(raw, ledger):
    memory = wrap(raw, ledger=ledger, seal=True)
    for user in "ada", "bob":
        remember(memory, user, "Likes tea")
    memory.forget("ada")
    rotate(governor(memory).ledger, KeyKind.ROOT)
    retire(governor(memory).ledger, KeyKind.ROOT, backed_up=True)
    governor(memory).close()
    with new_database(postgres_url()) as database:
        migrate(Ledger(ledger, create=False), url := database.with_parameters(tenant="moved", keys=ledger))
        with governor(memory := wrap(raw, ledger=url, seal=True)) as keeper:
            assert keeper.recheck("ada").sealing.final
            assert found(memory, "bob", "tea") == ["Likes tea"]
            with keeper.ledger.read() as view:
                assert view.sql.execute("SELECT version FROM ledger").fetchone()[0] == 2
