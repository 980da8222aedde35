"""What only Mem0 can erase, with its real SDK on the simulated Platform."""

import csv
import json
import re
import time

import httpx
import pytest
from markdown_it import MarkdownIt
from mem0 import MemoryClient

from kit.console import JARGON, Browser
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from quietus.cli.app import run
from quietus.governance import InvalidInputError, NotFoundError, RetentionRule, verify_receipt
from quietus.governance.config.model import ScheduleSettings
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.governance.jobs.rechecks import due, second_look, second_looks
from quietus.governance.jobs.requests import ScheduledRequests
from quietus.wrap import governor, wrap


@pytest.fixture
def platform():
    with Platform() as running:
        yield running


@pytest.fixture
def client(platform, tmp_path):
    wrapped = wrap(MemoryClient(KEY, platform.url), ledger=tmp_path / "ledger", name="main")
    yield wrapped
    governor(wrapped).close()


@pytest.fixture
def keeper(client):
    return governor(client)


def remember(client, user, text="Lives in Berlin."):
    return client.add(text, user_id=user, infer=False)["results"][0]["id"]


def ids(text, label):
    return [json.loads(each) for each in re.findall(rf"^ *{label} id: (.*)$", text, re.MULTILINE)]


def deletes(platform):
    return sum(method == "DELETE" for method, *_ in platform.requests)


def run_request(keeper, user, reference="R-1"):
    keeper.requests.submit(reference, user)
    [answer] = keeper.requests.run([reference])
    assert answer.request.status == "still_present"
    return answer.receipt


def test_a_receipt_shows_what_is_gone_apart_from_what_only_the_vendor_can_erase(client, keeper):
    remember(client, "u1")
    receipt = verify_receipt(keeper.forget("u1").to_json(), [keeper.ledger.verifier_key])
    [part] = receipt.vendor_only
    assert (receipt.verdict, receipt.complete, receipt.awaits_vendor) == ("still_present", False, True)
    assert (part.vendor, {copy.name for copy in part.remaining}) == ("Mem0", {"history", "events"})
    assert {"memories", "entity"} <= {copy.name for copy in part.gone}
    page = keeper.certificate(receipt.certificate.certificate_id)
    assert "Mem0, can delete:</strong> History of changes; Activity records." in page
    assert "no proof of erasure" in page
    assert "erased again" not in page


def test_a_receipt_does_not_wait_for_the_vendor_while_quietus_has_work_left(client, keeper, platform):
    remember(client, "u1")
    platform.lie = True
    receipt = keeper.forget("u1", timeout=0.5)
    assert not receipt.awaits_vendor
    assert "memories" not in {copy.name for part in receipt.vendor_only for copy in part.gone}


def test_one_request_names_a_whole_batch_and_nobody_else(client, keeper, platform):
    memories = {user: remember(client, user) for user in ("u1", "u2", "held", "back", "stays")}
    client.create_memory_export({}, filters={"user_id": "u1"})
    receipts = {user: keeper.forget(user).certificate.certificate_id for user in list(memories)[:4]}
    keeper.holds.add("held", reason="dispute")
    keeper.readmit("back")
    calls = len(platform.requests)
    request = keeper.vendor_request()
    assert (request.receipts, request.held) == ((receipts["u1"], receipts["u2"]), (receipts["held"],))
    assert ids(request.text, "User") == ["u1", "u2"]
    assert ids(request.text, "memory") == [memories["u1"], memories["u2"]]
    assert request.text.count("Records in exports: 1") == 1
    with_text = {key for key, event in platform.ours.events.items() if "Berlin" in repr(event)}
    theirs = {key for key in with_text if re.search("'u[12]'", repr(platform.ours.events[key]))}
    assert set(ids(request.text, "event")) >= theirs != set()
    assert set(ids(request.text, "event")).isdisjoint(with_text - theirs)
    assert request.text.count(f'project: "{client.org_id}/{client.project_id}"') == 2
    assert "Berlin" not in request.text
    assert ids(keeper.vendor_request(["u2"]).text, "User") == ["u2"]
    assert len(platform.requests) == calls
    for nothing in {"subjects": ["stays"]}, {"subjects": ["held"]}, {"store": "another"}:
        with pytest.raises(NotFoundError):
            keeper.vendor_request(**nothing)


def test_somebody_whose_last_look_failed_is_reported_as_left_out(client, keeper, platform):
    for user in ("u1", "u2"):
        remember(client, user)
        keeper.forget(user)
    platform.fail = {".*": (500, {})}
    failed = keeper.recheck("u2", timeout=0.2)
    assert keeper.vendor_request().not_ready == (failed.certificate.certificate_id,)


def test_each_store_has_a_request_of_its_own(client, keeper, tmp_path):
    with Platform() as other:
        second = wrap(MemoryClient(KEY, other.url), ledger=tmp_path / "ledger", name="second")
        for each, user in (client, "u1"), (second, "u2"):
            remember(each, user)
            each.forget(user, timeout=2)
        governor(second).close()
    with pytest.raises(InvalidInputError, match="main, second"):
        keeper.vendor_request()
    assert ids(keeper.vendor_request(store="second").text, "User") == ["u2"]


def test_after_one_memorys_erasure_the_request_asks_for_that_memory_alone(client, keeper):
    erased, _kept = remember(client, "u1"), remember(client, "u1", "Likes tea.")
    assert keeper.forget_memory(erased).awaits_vendor
    text = keeper.vendor_request().text
    assert ids(text, "memory") == [erased]
    assert "Keep the other data" in text
    assert "Delete everything" not in text


def test_no_id_turns_into_a_formula_or_markup(client, keeper):
    users = ['=HYPERLINK("x"),+1;@a', "<b>*x*_y_`z`[a](b)\u202e\U0001f600", "-1", "ada_l@example.com"]
    for user in users:
        remember(client, user)
        keeper.forget(user)
    text = keeper.vendor_request().text
    assert ids(text, "User") == users
    assert '"ada_l@example.com"' in text
    assert text.isascii()
    for separator in ",;: ":
        cells = [cell.strip() for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert set(re.findall(r"<(\w+)", MarkdownIt().render(text))) == {"p"}


@pytest.mark.parametrize(
    "look",
    [
        lambda keeper: keeper.recheck("u1"),
        lambda keeper: next(second_looks(keeper, ["u1"], erase=False)).receipts[0],
    ],
)
def test_a_recheck_closes_the_request_once_the_vendor_has_acted(client, keeper, platform, look, tmp_path):
    for user, reference in ("u1", "R-1"), ("u2", "R-2"):
        remember(client, user)
        run_request(keeper, user, reference)
    assert look(keeper).awaits_vendor
    assert keeper.requests.get("R-1").status == "still_present"
    platform.purge_user("u1")
    receipt = look(keeper)
    request = keeper.requests.get("R-1")
    assert (receipt.complete, receipt.data_found, receipt.vendor_only) == (True, True, ())
    assert (request.status, request.receipts[-1]) == ("done", receipt.certificate.certificate_id)
    assert keeper.requests.get("R-2").status == "still_present"
    assert "R-1" in keeper.certificate(request.receipts[-1])
    assert ids(keeper.vendor_request().text, "User") == ["u2"]
    assert [each.message for each in keeper.attention()] == ["Only Mem0 can erase what is left in “main”."]
    write_evidence(keeper.ledger, tmp_path / "bundle")
    assert verify_evidence(tmp_path / "bundle", [keeper.ledger.verifier_key]).ok


def test_a_recheck_closes_no_request_that_has_since_been_given_another_id(client, keeper, platform):
    remember(client, "u1")
    remember(client, "u1-old")
    run_request(keeper, "u1")
    keeper.requests.resolve("R-1", "u1", "u1-old")
    platform.purge_user("u1")
    assert keeper.recheck("u1").complete
    assert not keeper.requests.get("R-1").status.closed


def test_the_schedule_erases_again_only_what_quietus_can_delete(client, keeper, platform):
    remember(client, "u1")
    run_request(keeper, "u1")
    before = deletes(platform)
    for _ in range(2):
        ScheduledRequests(keeper.store_set, None, 60).run(bool, pytest.fail)
        second_look(keeper, "u1", erase=True, timeout=5)
    assert deletes(platform) == before
    assert [each.kind for each in keeper.receipts("u1")] == ["erasure", "recheck", "recheck"]
    remember(MemoryClient(KEY, platform.url), "u1")
    found, erased = second_look(keeper, "u1", erase=True, timeout=5).receipts
    assert (found.awaits_vendor, erased.awaits_vendor, platform.ours.memories) == (False, True, {})


def test_the_watch_closes_the_stores_own_delete_unless_the_person_has_written_since(client, keeper, platform):
    for user in ("u1", "u2"):
        remember(client, user)
        client.delete_users(user_id=user)
        assert keeper.recheck(user).awaits_vendor
    newer = remember(client, "u2")
    text = keeper.vendor_request().text
    assert ids(text, "User") == ["u1", "u2"]
    assert "Delete everything" not in text
    assert newer not in text
    assert due(keeper) == ["u1"]
    platform.purge_user("u1")
    assert keeper.recheck("u1").verdict == "verified"
    assert due(keeper) == []


def test_what_waits_for_the_vendor_does_not_put_off_the_look_at_what_is_unknown(client, keeper, platform):
    for user, fail in ("u1", {}), ("u2", {".*/exports/get/": (500, {})}):
        remember(client, user)
        platform.fail = fail
        assert keeper.forget(user, timeout=0.3).verdict == "still_present"
    time.sleep(0.02)
    assert due(keeper, ScheduleSettings(unknown_seconds=0.01)) == ["u2"]


def test_scheduled_retention_erases_a_memory_once(client, keeper, platform):
    remember(client, "u1")
    time.sleep(0.01)
    for _ in range(3):
        keeper.apply_retention([RetentionRule(older_than_days=0)], repeat=False)
    assert [each.awaits_vendor for each in keeper.receipts("u1")] == [True]
    platform.purge_user("u1")
    assert keeper.apply_retention([RetentionRule(older_than_days=0)]).verdict == "verified"
    assert keeper.attention() == []


@pytest.mark.slow
def test_every_door_gives_the_same_request(platform, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    monkeypatch.delenv("QUIETUS_LEDGER")
    store = {"kind": "mem0-platform", "url": platform.url, "api_key_env": "MEM0_API_KEY"}
    with sidecar(tmp_path, {"main": store}) as running, Browser(running.url) as browser:
        remember(MemoryClient(KEY, running.url), "u1")
        run_request(running.governor, "u1")
        config = ["--config", str(running.config)]
        for batch in ["requests", "run", "--out", str(tmp_path / "certificates")], ["recheck"]:
            assert run([*batch, *config]) == 4
            assert "Waiting only for a vendor: 1." in capsys.readouterr().out
        assert run(["recheck", "u1", *config]) == 4
        assert re.search(r"read back: memories.*\nOnly Mem0 can erase: history", capsys.readouterr().out)
        text = running.governor.vendor_request().text
        assert "Organization and project" in text
        assert (run(["vendor-request", *config]), capsys.readouterr().out) == (0, text)

        route = f"{running.url}/v1/wrap/vendor-request"
        assert httpx.post(route, json={}).status_code == 401
        assert httpx.post(route, json={}, headers=running.admin).json()["text"] == text

        browser.submit("/sign-in", token=running.admin_token)
        [number] = running.governor.vendor_request().receipts
        pages = [browser.open(), browser.open("/receipt", id=number), browser.open("/vendor-request")]
        assert all("/vendor-request" in page.text for page in pages)
        assert "Only Mem0 can erase:</strong> history, events." in pages[1].text
        assert "Erase again" not in pages[1].text
        assert not any(JARGON.search(re.sub("<[^>]*>", "", page.text)) for page in pages)
        assert browser.open("/vendor-request.txt", store="main").text == text
        platform.purge_user("u1")
        assert "Erased and verified" in browser.submit("/receipt/look", id=number).text
        assert running.governor.requests.get("R-1").status == "done"
