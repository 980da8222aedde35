"""What a token with a narrow role, a store, a prefix or an expiry can reach."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from kit.api import bearer, entries
from kit.console import Browser
from kit.sidecar import serve_asgi, sidecar
from kit.stores import Store
from kit.wire import Upstream, ask, reply
from quietus.cli.app import run
from quietus.governance import Governor
from quietus.governance.auth import Access, ForbiddenError, Limit, Role
from quietus.governance.recovery.replay import keep_journal
from quietus.governance.recovery.restore import restore
from quietus.ledger import Ledger
from quietus.ledger.admin.backup import back_up
from quietus.proxy.app import Sidecar
from quietus.proxy.console.session import SESSION_COOKIE, sealed
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings

pytestmark = pytest.mark.slow


class Site:
    def __init__(self, governor, client, stores):
        self.governor, self.client, self.stores = governor, client, stores
        self.access = Access(governor.ledger)
        self.url = str(client.base_url).removesuffix("/v1/wrap/")
        self.admin = self.caller(Role.ADMIN)

    def token(self, role, **limits):
        return self.access.create(f"token {len(self.access.grants())}", role, **limits)

    def caller(self, role, **limits):
        headers = bearer(self.token(role, **limits))

        def call(line, status=200, /, **body):
            response = self.client.request(*line.split(), headers=headers, json=body or None)
            assert response.status_code == status, (line, body, response.text)
            return response.json() if "json" in response.headers["content-type"] else response.text

        return call

    def texts(self, store="crm"):
        return sorted(row["memory"] for row in self.stores[store].rows.values())


@pytest.fixture
def site(location):
    stores = {"crm": Store(), "chat": Store()}
    with (
        Governor(location, stores) as governor,
        serve_asgi(Sidecar(governor, ServeSettings(), {}, Metrics())) as url,
        httpx.Client(base_url=f"{url}/v1/wrap", timeout=60) as client,
    ):
        site = Site(governor, client, stores)
        for subject, text in ("acme:ann", "tea"), ("bob", "rum"):
            site.admin("POST add", subject_id=subject, text=text, store="crm")
        yield site


def test_the_desk_follows_a_request_that_only_an_admin_can_start(site):
    desk = site.caller(Role.DESK)
    assert not desk("POST requests", reference="R-1", subject_id="bob")["scheduled"]
    assert site.admin("POST requests", reference="R-2", subject_id="cy")["scheduled"]
    desk("POST requests/import?keep_mapping=ours", 403)
    site.admin("POST requests/run", references=["R-1"])
    [number] = desk("GET requests/R-1")["receipts"]
    assert number in desk(f"GET receipts/{number}/certificate")


def test_only_one_desk_token_speaks_for_fides(tmp_path):
    call = {"privacy_request_id": "pri_1", "direction": "two_way", "callback_type": "pre", "identity": {}}
    with sidecar(tmp_path, {}, fides={"url": "http://127.0.0.1:9"}) as running:
        for name, status in ("tickets", 403), ("fides", 200):
            headers = bearer(Access(running.governor.ledger).create(name, Role.DESK))
            assert (
                httpx.post(f"{running.url}/v1/wrap/fides", json=call, headers=headers).status_code == status
            )


def test_a_token_stays_in_its_stores_and_gets_no_verdict(site):
    chat = site.caller(Role.ADMIN, stores=["chat"])
    chat("POST add", subject_id="bob", text="hi")
    chat("POST add", 403, subject_id="bob", text="hi", store="crm")
    chat("POST search", 403, subject_id="bob", query="rum", store="crm")
    chat("POST find-memories", 403, subject_id="bob", store="crm")
    assert [each["text"] for each in chat("POST find-memories", subject_id="bob")["memories"]] == ["hi"]
    chat("POST forget", 403, subject_id="bob")
    assert (site.texts(), site.texts("chat")) == (["rum", "tea"], ["hi"])


def test_a_prefix_is_not_left_by_another_name_for_somebody(site):
    acme, ann = site.caller(Role.ADMIN, subject_prefix="acme:"), {"subject_id": "acme:ann"}
    site.admin("POST forget", subject_id="acme:old", aliases=["dan"])
    for line, body in [
        *(("POST forget", {"subject_id": each}) for each in ("bob", "ACME:ann", " acme:ann", "acme", 7)),
        *(
            ("POST forget", ann | each)
            for each in ({"aliases": ["bob"]}, {"derived": True}, {"scope": "run_id"})
        ),
        ("POST forget?derived=true", ann),
        ("POST forget/bob", {}),
        ("POST forget", {"subject_id": "acme:old"}),
        ("POST recheck", {"subject_id": "acme:old"}),
        ("POST export", ann | {"aliases": ["bob"]}),
        ("POST find-memories", {"subject_id": "bob"}),
        ("POST search", {"subject_id": "bob", "query": "rum", "store": "crm"}),
        ("POST add", {"subject_id": "bob", "text": "x", "store": "crm"}),
        ("POST add", ann | {"text": "x", "store": "crm", "derives_from": ["m1"]}),
        ("POST holds", {"tag": "all", "reason": "case"}),
        ("POST holds", {"subject_id": "bob", "reason": "case"}),
        ("POST holds", ann | {"scope": "run_id", "reason": "case"}),
        ("POST requests", {"reference": "R", "subject_id": "bob"}),
        ("POST requests", ann | {"reference": "R", "email": "bob@example.com"}),
        ("POST requests", ann | {"reference": "R", "kind": " Mentions"}),
        ("POST requests", ann | {"reference": "R", "scope": "run_id"}),
        ("POST receipts", {"subject_id": "bob"}),
    ]:
        acme(line, 403, **body)
    assert (site.texts(), site.admin("GET holds"), site.admin("GET requests")) == (["rum", "tea"], [], [])
    assert acme("POST forget", **ann)["verdict"] == acme("POST recheck", **ann)["verdict"] == "verified"
    assert site.texts() == ["rum"]
    assert entries(site.governor.ledger, "denial")[0]["route"] == "POST /v1/wrap/forget"


def test_a_prefix_hides_other_peoples_requests_holds_and_receipts(site):
    acme, governor = site.caller(Role.ADMIN, subject_prefix="acme:"), site.governor
    governor.requests.submit("R-bob", "bob")
    governor.requests.submit("R-email", email="acme:x@example.com")
    for reference in "R-ann", "R-moved":
        assert not acme("POST requests", reference=reference, subject_id="acme:ann")["scheduled"]
    governor.requests.resolve("R-moved", "acme:ann", "bob")
    for listed in acme("GET requests?limit=1"), acme("POST requests/search", text="R-"):
        assert [each["reference"] for each in listed] == ["R-ann"]
    for reference in "R-bob", "R-email", "R-moved":
        assert acme(f"GET requests/{reference}", 404) == acme("GET requests/none", 404)
        acme("POST requests/history", 404, reference=reference)
    acme("POST requests", 404, reference="R-moved", subject_id="acme:ann")

    own, *others = (
        governor.forget(subject, **options).certificate.certificate_id
        for subject, options in [("acme:cy", {}), ("dan", {}), ("acme:eve", {"aliases": ["eve"]})]
    )
    acme(f"GET receipts/{own}/certificate")
    for number in others:
        assert acme(f"GET receipts/{number}", 404) == acme("GET receipts/none", 404)
        acme(f"GET receipts/{number}/certificate", 404)
        acme(f"POST receipts/{number}/certificate", 404, subject_id="acme:eve")
    assert acme("POST receipts", subject_id="acme:eve") == []

    holds = [governor.holds.add("bob", reason="case"), governor.holds.add(tag="acme:all", reason="case")]
    placed = acme("POST holds", subject_id="acme:ann", reason="case")["id"]
    assert [each["id"] for each in acme("GET holds")] == [placed]
    for hold in holds:
        assert acme(f"DELETE holds/{hold.id}", 404) == acme("DELETE holds/H-none", 404)
    site.admin("POST requests/run", references=["R-moved"])
    governor.holds.release(holds.pop(0).id)
    acme(f"DELETE holds/{placed}", 403)  # It alone now keeps bob from being erased.
    governor.requests.withdraw("R-moved", reason="by letter")
    acme(f"DELETE holds/{placed}")
    assert {each.id for each in governor.holds.list()} == {each.id for each in holds}


def test_an_expired_token_is_refused_with_its_console_session(site):
    site.caller(Role.READ, expires="2999-01-01")("POST receipts", subject_id="bob")
    end = datetime.now(UTC) + timedelta(seconds=2)
    token = site.token(Role.ADMIN, expires=end)
    while datetime.now(UTC) < end:
        time.sleep(0.1)
    for path in "search", "holds":
        refused = site.client.post(path, headers=bearer(token), json={})
        assert (refused.status_code, "expired" in refused.text) == (401, True)
    with Browser(site.url) as browser:
        browser.cookies.set(SESSION_COOKIE, sealed(site.governor.ledger, token, 2**40))
        assert browser.open("/holds").url.path.endswith("/sign-in")


def test_the_console_offers_a_role_only_its_own_pages_and_forms(site):
    site.governor.holds.add("bob", reason="case")
    with Browser(site.url) as browser:
        first = browser.submit("/sign-in", token=site.token(Role.AUDITOR))
        assert first.url.path.endswith("/receipts")
        assert (">Ledger<" in first.text, ">Erase<" in first.text) == (True, False)
        holds = browser.open("/holds").text
        assert ("case" in holds, "/holds/release" in holds) == (True, False)


def test_the_relay_names_no_actor_outside_its_limits(tmp_path):
    with Upstream() as upstream, sidecar(tmp_path, {"main": {"kind": "http", "url": upstream.url}}) as proxy:
        upstream.script, access = lambda seen: reply(body=[]), Access(proxy.governor.ledger)
        for name, limits, status in [
            ("elsewhere", {"stores": ["other"]}, 403),
            ("some", {"subject_prefix": "u"}, 403),
            ("here", {"stores": ["main"]}, 200),
        ]:
            header = f"quietus-token: {access.create(name, Role.WRITE, **limits)}".encode()
            assert ask(proxy.url, "POST /add", {"text": "x", "subject_id": "u1"}, [header]).status == status
        assert [each["actor"] for each in entries(proxy.governor.ledger, "write")] == ["here"]


def test_a_restore_keeps_the_limits_and_the_log_has_no_prefix(tmp_path):
    with closing(Ledger(tmp_path / "ledger")) as ledger:
        keep_journal(ledger, tmp_path / "journal")
        back_up(ledger, tmp_path / "backup")
        access = Access(ledger)
        token = access.create("app", Role.WRITE, stores=["crm"], subject_prefix="ann", expires="2999-01-01")
        made = access.grant("app")
        assert entries(ledger, "grant")[0]["subject_prefix"] != "ann"
    restore(tmp_path / "backup", tmp_path / "new", keys=tmp_path / "ledger", journal=tmp_path / "journal")
    with closing(Ledger(tmp_path / "new")) as ledger:
        assert Access(ledger).admit(token, Role.WRITE, honours=Limit.BOTH) == made
        assert ledger.verify().ok
        sealed_as = entries(ledger, "grant")[0]["subject_prefix"]
        ledger.commit(
            lambda transaction: transaction.vault.put_sealed(sealed_as, "subject_prefix", ["", "a"])
        )
        with pytest.raises(ForbiddenError, match="lost"):
            Access(ledger).admit(token, Role.WRITE, honours=Limit.BOTH)
        Access(ledger).revoke("app")
        with ledger.read() as view:
            assert view.vault.get_sealed(sealed_as, "subject_prefix") is None


def test_the_command_line_takes_limits_and_refuses_bad_ones(tmp_path, capsys):
    def token(*arguments):
        return run(["token", *arguments, "--ledger", str(tmp_path / "ledger")]), capsys.readouterr().out

    with closing(Ledger(tmp_path / "ledger")) as ledger:
        Access(ledger).create("ops", Role.ADMIN)
    for bad in (
        ["--subject-prefix", ""],
        ["--subject-prefix", "ann "],
        ["--subject-prefix", "*"],
        ["--expires", "2001-01-01"],
        ["--expires", "soon"],
        ["--by", "nobody"],
        ["--role", "desk", "--store", "crm"],
    ):
        assert token("create", "app", *bad)[0] != 0, bad
    limits = ["--store", "crm", "--subject-prefix", "acme:", "--expires", "2999-01-01", "--by", "ops"]
    assert token("create", "app", *limits)[0] == 0
    listed = json.loads(token("list", "--json")[1])[-1]
    assert (listed["stores"], listed["subject_prefix"], listed["made_by"]) == (["crm"], "acme:", "ops")
    assert "stores crm; prefix acme:; expires 2999-01-01" in token("list")[1]
