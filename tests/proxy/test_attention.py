"""What needs attention, and what may be done about it, below the browser."""

import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from kit.api import entries
from kit.console import JARGON, hidden, worker
from kit.endpoint import endpoint
from kit.mem0 import open_mem0, shut
from kit.stores import Store, texts
from quietus.governance import Governor, InvalidInputError, ManifestChangedError
from quietus.governance.attention.again import erase_again
from quietus.governance.attention.health import SMALL_LEDGER, check_ledger, last_check
from quietus.governance.auth import Role
from quietus.governance.config.model import Config
from quietus.governance.erasure.recheck import end_watch
from quietus.governance.jobs.replica_poller import start_polling
from quietus.governance.log.reports import ReasonCode
from quietus.proxy.console.reasons import EXPLANATIONS, explained
from quietus.proxy.console.session import ROOT
from quietus.proxy.schedule import Schedule
from quietus.wrap import verify_receipt, wrap


@pytest.fixture
def two(tmp_path):
    with Governor(tmp_path / "ledger", {"a": (a := Store()), "b": (b := Store())}) as governor:
        for store in a, b:
            store.add("tea", user_id="ada")
        yield governor, a, b


def kinds(governor):
    return [each.kind for each in governor.attention()]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("code", ReasonCode)
def test_every_reason_has_plain_words(code):
    assert code in EXPLANATIONS
    assert "“crm”" in (words := explained(f"{code}: run `quietus doctor`", "crm"))
    assert not JARGON.search(words)
    assert "release" not in words


def test_a_store_that_fails_after_the_preview_keeps_what_nobody_has_seen(two):
    governor, a, b = two
    manifest = governor.forget("ada", dry_run=True).manifest_hash
    b.add("unseen", user_id="ada")
    b.throw = {"get_all"}
    receipt = governor.forget("ada", expected_manifest=manifest)
    assert (receipt.verdict, texts(a), len(manifest)) == ("unknown", [], 64)
    assert verify_receipt(receipt.to_json(), governor.ledger.verifier_key).verdict == "unknown"
    b.throw = set()
    assert (governor.recheck("ada").verdict, texts(b)) == ("still_present", ["tea", "unseen"])


@pytest.mark.parametrize("change", ["another store", "it recovers", "another person"])
def test_a_failing_store_excuses_no_other_change(two, change):
    governor, a, b = two
    b.throw = {"get_all"} if change == "it recovers" else set()
    manifest = governor.forget("bo" if change == "another person" else "ada", dry_run=True).manifest_hash
    b.throw ^= {"get_all"}
    if change == "another store":
        a.add("unseen", user_id="ada")
    with pytest.raises(ManifestChangedError):
        governor.forget("ada", expected_manifest=manifest)
    assert "delete_all" not in a.calls + b.calls


def test_only_each_memorys_last_receipt_counts_and_erasing_again_takes_no_more(tmp_path):
    store = Store(throw={"delete"})
    memory = wrap(store, ledger=tmp_path / "ledger", name="main")
    one, other, _ = (memory.add(text, user_id="ada")["results"][0]["id"] for text in "abc")
    with Governor(tmp_path / "ledger", {"main": store}) as governor:
        receipts = [governor.forget_memory(each, timeout=1) for each in (one, one, other)]
        ids = [each.certificate.certificate_id for each in receipts]
        assert [each.receipt for each in governor.attention()] == [ids[2], ids[1]]
        store.throw = set()
        assert erase_again(governor.store_set, receipts[1], 5).verdict == "verified"
        assert ([each.receipt for each in governor.attention()], texts(store)) == ([ids[2]], ["b", "c"])


def test_an_applications_own_delete_is_never_repeated(tmp_path):
    memory = wrap(store := Store(lie=True), ledger=tmp_path / "ledger", name="main")
    memory.add("tea", user_id="ada")
    memory.delete_all(user_id="ada")
    with Governor(tmp_path / "ledger", {"main": store}) as governor, pytest.raises(InvalidInputError):
        erase_again(governor.store_set, governor.receipts()[0], 5)


def test_a_failed_probe_is_nobodys_erasure(tmp_path):
    with Governor(tmp_path / "ledger", {"main": Store(lie=True)}) as governor:
        governor.doctor(timeout=0.5)
        governor.recheck(governor.watched()[0], timeout=0.5)
        assert ([each.probe for each in governor.receipts()], kinds(governor)) == ([True, True], [])


def test_a_restored_copy_that_is_purged_at_start_up_raises_the_alert(tmp_path):
    ledger, memory = tmp_path / "ledger", open_mem0(tmp_path / "live")
    with Governor(ledger, {"main": memory}) as governor:
        wrap(memory, ledger=ledger, name="main").add("tea", user_id="ada", infer=False)
        shutil.copytree(tmp_path / "live", tmp_path / "backup")
        assert governor.forget("ada").complete
    shut(memory)
    (tmp_path / "live").rename(tmp_path / "broken")
    shutil.copytree(tmp_path / "backup", tmp_path / "live")
    with Governor(ledger, {"main": (memory := open_mem0(tmp_path / "live"))}) as governor:
        start_polling(governor.store_set)
        eventually(lambda: entries(governor.ledger, "alert"))
        assert governor.recheck("ada").complete
        [concern] = governor.attention()
        assert (concern.kind, "“main”. It is gone again" in concern.message) == ("data_returned", True)
        assert len(entries(governor.ledger, "alert")) == 1
    shut(memory)


def test_a_failing_job_shows_to_every_worker_and_does_not_grow_the_log(two, tmp_path, monkeypatch):
    governor, a, _ = two
    governor.forget("ada")
    a.add("back", user_id="ada")
    governor.recheck("ada")
    monkeypatch.setenv("HOOK", "whsec_" + "a" * 32)
    with endpoint(500) as receiver:
        hooks = [{"url": receiver.url, "secret_env": "HOOK"}]
        config = Config.model_validate({"webhooks": hooks, "schedule": {"callbacks_seconds": 0.02}})
        with Schedule(governor, config), Governor(tmp_path / "ledger") as other:
            eventually(lambda: "webhook_failing" in kinds(other))
            checkpoint, tries = governor.ledger.checkpoint(), receiver.calls.qsize()
            eventually(lambda: receiver.calls.qsize() > tries + 1)
            assert governor.ledger.checkpoint() == checkpoint
            receiver.status = 200
            eventually(lambda: "webhook_failing" not in kinds(other))


def test_a_large_ledger_is_judged_by_its_last_check(two, tmp_path):
    governor, *_ = two
    governor.ledger.commit(
        lambda transaction: [transaction.append("filler") for _ in range(SMALL_LEDGER + 1)]
    )
    with closing(sqlite3.connect(tmp_path / "ledger/ledger.db")) as database, database:
        database.execute("UPDATE entries SET body = x'00' WHERE idx = 100")
    assert (kinds(governor), last_check(governor.ledger)) == ([], None)
    check_ledger(governor.ledger)
    assert kinds(governor) == ["ledger_damaged"]


def test_http_lists_concerns_and_pages_receipts_for_an_admin(tmp_path):
    with worker(tmp_path, Store()) as browser:
        for number in range(52):
            browser.governor.forget(f"u{number}")
        browser.store.add("back", user_id="u0")
        browser.governor.recheck("u0")
        tokens = {role: browser.access.create(role, role) for role in (Role.ADMIN, Role.READ)}

        def get(path, role=Role.ADMIN):
            return browser.get(f"/v1/wrap/{path}", headers={"authorization": f"Bearer {tokens[role]}"})

        assert [each["kind"] for each in get("attention").json()] == ["data_returned"]
        page = get("all-receipts?verdict=verified&newest_first=true&offset=1&limit=2").json()
        assert [each["certificate"]["subject_id"] for each in page] == ["u50", "u49"]
        assert len(get("receipts?subject_id=u0&verdict=not_verified", Role.READ).json()) == 1
        assert get("all-receipts?limit=-1").status_code == 422
        assert {get(path, Role.READ).status_code for path in ("attention", "all-receipts")} == {403}
        browser.submit("/sign-in", token=tokens[Role.ADMIN])
        assert [browser.open("/receipts", page=n).text.count('scope="row"') for n in (1, 2)] == [50, 3]


def test_a_timelines_link_names_the_person_after_the_watch(tmp_path):
    with worker(tmp_path, Store(), no_auth=True) as browser:
        receipt = browser.governor.forget("ada-1")
        refs = browser.governor.store_set.person(["ada-1"]).refs
        browser.governor.ledger.commit(lambda transaction: end_watch(transaction, refs))
        key = receipt.certificate.certificate_id
        assert "ada-1" not in browser.open("/receipt", id=key, subject_id="ada-1").text
        link = re.search(
            r'href="([^"]+/receipt\?[^"]+)"', browser.submit("/timeline", subject_id="ada-1").text
        )
        assert "ada-1" in browser.get(link[1]).text


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["//elsewhere.invalid", f"{ROOT}/../docs", f"{ROOT}.invalid", "/healthz"])
def test_signing_in_leads_only_to_the_console(tmp_path, wanted):
    with worker(tmp_path, Store()) as browser:
        form = {"csrf": hidden(browser.open(), "csrf"), "token": browser.access.create("dpo", Role.ADMIN)}
        answer = browser.post(f"{ROOT}/sign-in", data={**form, "next": wanted}, follow_redirects=False)
        assert answer.headers["location"] == ROOT
