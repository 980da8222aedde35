"""A request made in Fides ends as a certificate here, and Fides goes on only for a reason."""

import json
import logging
import sys
import time
import types
from contextlib import contextmanager
from datetime import date

import httpx
import pytest

from kit.api import entries
from kit.console import JARGON, Browser, hidden
from kit.endpoint import endpoint
from kit.sidecar import sidecar
from kit.simulators.fides import Fides, PrivacyRequest
from kit.stores import Store, texts
from quietus.adapters.calls import Call, Effect, Outcome, Status
from quietus.cli.app import run
from quietus.governance.auth import Access, Role
from quietus.governance.backoff import backoff_attempts
from quietus.governance.config.deployment import Deployment
from quietus.governance.fides.halts import Halts
from quietus.governance.fides.resuming import Resumer
from quietus.governance.gate.intents import admit
from quietus.proxy.schedule import Schedule

pytestmark = pytest.mark.slow


class Company:
    """A sidecar that Fides calls. Its schedule runs only when a test says so."""

    def __init__(self, running, fides, store):
        self.running, self.fides, self.store = running, fides, store
        self.governor, self.desk = running.governor, running.governor.requests
        self.halts = Halts(self.governor.ledger)

    def schedule(self):
        return Schedule(self.governor, Deployment(self.running.config).config)

    def tell_fides(self):
        """One round, by a process that has just started."""
        return Resumer(self.governor.ledger, self.fides.url, 1).run()

    def erase(self, request):
        return next(self.desk.run([request.id], timeout=0.2)).request

    def concerns(self, kind="fides_waiting"):
        return [each for each in self.governor.attention() if each.kind == kind]

    def tokens_kept(self):
        with self.governor.ledger.read() as view:
            keys = {each["request"] for each in view.entries(0, 10_000) if each.type == "fides"}
            return [token for key in keys if (token := view.vault.get_sealed(f"{key}.fides", "token"))]

    def command(self, *arguments):
        return run([*arguments, "--config", str(self.running.config)])

    @contextmanager
    def officer(self):
        with Browser(self.running.url) as browser:
            csrf = hidden(browser.open("/sign-in"), "csrf")
            browser.post("/v1/wrap/console/sign-in", data={"csrf": csrf, "token": self.running.admin_token})
            yield browser


@pytest.fixture
def start(tmp_path, monkeypatch):
    @contextmanager
    def started(settings=(), **config):
        store = Store()
        for subject in ("ada", "bob", "7"):
            store.add(f"about {subject}", user_id=subject)
        monkeypatch.setitem(sys.modules, "fides_app", types.SimpleNamespace(open=lambda: store))
        stores = {"main": {"kind": "python", "factory": "fides_app:open"}}
        pace = {"requests_seconds": 0.05, "callbacks_seconds": 0.05}
        with Fides() as fides:
            table = {"url": fides.url, "subject_identities": ["external_id", "customer"], **dict(settings)}
            with sidecar(tmp_path, stores, fides=table, schedule=pace, **config) as running:
                fides.hook = f"{running.url}/v1/wrap/fides"
                fides.authorization = f"Bearer {Access(running.governor.ledger).create('fides', Role.DESK)}"
                yield Company(running, fides, store)

    return started


@pytest.fixture
def company(start):
    with start() as company:
        yield company


def eventually(condition):
    assert any(condition() for _ in backoff_attempts(time.monotonic() + 60))


def test_a_request_made_in_fides_ends_as_a_certificate(start, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with (
        endpoint(answer=b'{"subject_ids": ["ada"]}') as resolver,
        start(resolver={"url": resolver.url}, journal="journal") as company,
    ):
        request = company.fides.ask("erasure", email="Ada@example.com", customer={"label": "C", "value": 7})
        assert (request.status, company.tell_fides(), company.fides.resumes) == ("paused", None, [])
        assert (company.tokens_kept(), company.concerns()) == ([*company.fides.tokens], [])
        [token] = company.fides.tokens
        files = [each for each in tmp_path.rglob("*") if each.is_file()]
        assert not [each for each in files if token.encode() in each.read_bytes()]
        with company.schedule():
            eventually(lambda: company.halts.get(request.id).state == "resumed")
        [number] = company.desk.get(request.id).receipts
        receipt = httpx.get(f"{company.running.url}/v1/wrap/receipts/{number}", headers=company.running.admin)
        assert company.governor.receipt(number).complete
        assert request.id in receipt.text
        assert (request.status, texts(company.store)) == ("complete", ["about bob"])
        assert (company.fides.resumes, company.tokens_kept()) == ([(request.id, 200)], [])
        assert token not in caplog.text
        assert company.governor.ledger.verify().ok


def test_only_an_erasure_policy_erases_or_halts(company):
    asked = [company.fides.ask(*each, external_id="ada") for each in (["access"], ["consent"], ["new"], [])]
    unnamed = company.fides.ask("access", phone_number="+15555550100")
    mixed = company.fides.ask("access", "erasure", external_id="ada")
    last = company.fides.ask("erasure", external_id="bob")
    with company.schedule():
        eventually(lambda: last.status == "complete")
    assert {each.status for each in (*asked, unnamed)} == {"complete"}
    assert texts(company.store) == ["about 7", "about ada"]
    entered = {each.reference: each.kind for each in company.desk.list()}
    assert entered == {asked[0].id: "access", mixed.id: "erasure", last.id: "erasure"}
    assert (mixed.status, [each.reference for each in company.concerns()]) == ("paused", [mixed.id])


def test_retries_make_one_request_dated_when_the_person_asked(company):
    fides, request = (
        company.fides,
        PrivacyRequest(("erasure",), {"external_id": "ada"}, "2026-01-05T10:00:00Z"),
    )
    fides.requests[request.id] = request
    for _ in range(3):
        fides.run(request)
    assert [(each.received, each.status) for each in company.desk.list()] == [(date(2026, 1, 5), "open")]
    assert company.tokens_kept() == [*fides.tokens][-1:]
    company.erase(request)
    assert fides.run(request).json() == {"halt": False}
    assert (company.tokens_kept(), len(company.desk.get(request.id).receipts)) == ([], 1)
    request.identity["external_id"] = "bob"  # Ada's certificate says nothing about him.
    assert (fides.run(request).status_code, request.status) == (409, "error")


def test_a_call_that_is_not_as_fides_makes_it_enters_nothing(company):
    request = PrivacyRequest(("erasure",), {"external_id": "ada"})
    usual = {"authorization": company.fides.authorization, **request.headers("token")}
    reader = Access(company.governor.ledger).create("reader", Role.READ)
    with endpoint() as elsewhere, httpx.Client() as client:
        for status, headers, body in [
            (422, {"reply-to": f"{elsewhere.url}privacy-request/{request.id}/resume"}, {}),
            (422, {"reply-to": "/privacy-request/pri_another/resume"}, {}),
            (422, {"reply-to": "/privacy-request/../x/resume"}, {"privacy_request_id": "../x"}),
            (422, {"reply-to-token": ""}, {}),
            (422, {}, {"callback_type": "pre_approval"}),
            (422, {}, {"direction": "one_way"}),
            (422, {}, {"identity": {"external_id": ["ada"]}}),
            (422, {}, {"privacy_request": {"requested_at": "soon"}}),
            (401, {"authorization": "Bearer wrong"}, {}),
            (403, {"authorization": f"Bearer {reader}"}, {}),
        ]:
            reply = client.post(company.fides.hook, json=request.body() | body, headers=usual | headers)
            assert reply.status_code == status, (headers, body, reply.text)
        assert (company.desk.list(), company.tell_fides(), elsewhere.calls.qsize()) == ([], None, 0)


def test_what_is_not_verified_waits_for_an_officer_and_a_reason(company):
    fides, desk = company.fides, company.desk
    company.governor.holds.add("bob", reason="dispute")
    company.store.add("about cy", user_id="cy")
    ids = {"held": "bob", "unmatched": "nobody", "still_present": "ada", "unknown": "cy", "no_data_held": "x"}
    ids |= {"withdrawn": "7", "refused": "7"}
    asked = {status: fides.ask("erasure", external_id=each) for status, each in ids.items()}
    asked["open"] = fides.ask("erasure", phone_number="+15555550100")
    company.store.lie = True
    for status in ("held", "unmatched", "no_data_held", "still_present"):
        company.erase(asked[status])
    desk.close_unmatched(asked["no_data_held"].id)
    desk.withdraw(asked["withdrawn"].id, reason="by letter")
    desk.refuse(asked["refused"].id, reason="not proved")
    delete = company.store.delete_all
    company.store.delete_all = lambda *a, **k: (delete(*a, **k), company.store.throw.add("get_all"))[0]
    company.erase(asked["unknown"])
    company.store.throw.clear()
    assert {desk.get(each.id).status: each for each in asked.values()} == asked
    assert (company.tell_fides(), fides.resumes) == (None, [])
    with company.officer() as browser:
        home = browser.open().text
        for status, request in asked.items():
            assert request.id in home
            assert "Let Fides go on" in browser.open("/request", reference=request.id).text
            assert browser.submit("/request/fides", reference=request.id, waiver=" ").status_code == 422
            page = browser.submit("/request/fides", reference=request.id, waiver=f"<b>{status}")
            section = page.text.partition("<h2>Fides</h2>")[2].partition("</section>")[0]
            assert f"&lt;b&gt;{status}" in section
            assert "by admin" in section
            assert not JARGON.search(section)
    company.tell_fides()
    assert {each.status for each in asked.values()} == {"complete"}
    assert {desk.get(each.id).status: each for each in asked.values()} == asked
    assert (company.concerns(), company.tokens_kept()) == ([], [])


def test_an_answer_of_another_kind_does_not_resume_fides(company):
    request = company.fides.ask("erasure", external_id="ada")
    company.desk.correct(request.id, kind="restriction")
    assert company.erase(request).status == "done"
    assert (company.tell_fides(), request.status, len(company.concerns())) == (None, "paused", 1)


def test_a_receipt_that_a_late_write_put_in_doubt_does_not_resume_fides(company):
    [governed], call = company.governor.store_set, Call("add", Effect.WRITE, ("ada",), retry_key="once")
    governed.store.settle_after = 1
    admit(governed, call).settle(Outcome(Status.REJECTED))
    retry, request = admit(governed, call), company.fides.ask("erasure", external_id="ada")
    assert next(company.desk.run([request.id])).receipt.complete
    company.store.add("landed late", user_id="ada")
    retry.settle(Outcome(Status.APPLIED, ()))
    eventually(lambda: entries(company.governor.ledger, "alert"))
    assert (company.tell_fides(), request.status, len(company.concerns())) == (None, "paused", 1)
    assert company.governor.forget("ada").complete
    assert (company.tell_fides(), request.status) == (None, "complete")


def test_the_command_line_lets_fides_go_on(company, capsys):
    request = company.fides.ask("erasure", email="ada@example.com")  # There is no resolver.
    assert [each.reference for each in company.concerns()] == [request.id]
    assert company.command("fides", "resume", "pri_other", "--reason", "why") != 0
    assert company.command("fides", "resume", request.id, "--reason", "no account here") == 0
    capsys.readouterr()
    assert company.command("fides", "list", "--json") == 0
    assert [each["waiver"]["reason"] for each in json.loads(capsys.readouterr().out)] == ["no account here"]
    assert (company.tell_fides(), request.status) == (None, "complete")


def test_fides_being_down_needs_attention_and_loses_nothing(company):
    fides, request = company.fides, company.fides.ask("erasure", external_id="ada")
    fides.gateway = 503, b"down"
    with company.schedule():
        eventually(lambda: company.concerns("webhook_failing"))
    assert "Fides" in company.concerns("webhook_failing")[0].message
    with endpoint() as elsewhere:
        for fides.gateway in [
            (307, b"", {"location": elsewhere.url}),
            (200, b"{}"),
            (403, b"[]"),
            (404, b""),
        ]:
            assert str(fides.gateway[0]) in company.tell_fides()
        assert (elsewhere.calls.qsize(), request.status) == (0, "paused")
    assert "did not answer" in Resumer(company.governor.ledger, elsewhere.url, 1).run()
    fides.gateway = None
    with company.schedule():
        eventually(lambda: request.status == "complete" and not company.concerns("webhook_failing"))


def test_an_early_resume_is_repeated_and_a_needless_one_is_not(company):
    fides = company.fides
    early = fides.ask("erasure", external_id="ada", pauses=False)
    canceled, deleted = (fides.ask("erasure", external_id=each) for each in ("bob", "7"))
    canceled.status, deleted.status = "canceled", "deleted"
    list(company.desk.run())
    assert company.tell_fides() is None
    early.status = "paused"
    assert company.tell_fides() is company.tell_fides() is None
    assert fides.resumes == [(early.id, 400), (canceled.id, 400), (deleted.id, 422), (early.id, 200)]
    assert company.tokens_kept() == []


def test_a_token_that_fides_calls_expired_goes_and_a_resubmission_passes(company):
    fides, request = company.fides, company.fides.ask("erasure", external_id="ada")
    fides.tokens = dict.fromkeys(fides.tokens, False)
    company.erase(request)
    assert (company.tell_fides(), company.tokens_kept(), request.status) == (None, [], "paused")
    assert "run out" in company.concerns()[0].message
    fides.run(request)
    assert (request.status, company.concerns()) == ("complete", [])


def test_a_token_goes_when_its_time_is_up(start):
    with start({"token_minutes": 1e-9}) as company:
        request = company.fides.ask("erasure", external_id="nobody")
        assert (company.tell_fides(), company.tokens_kept(), company.fides.resumes) == (None, [], [])
        with company.officer() as browser:
            assert "run out" in browser.open("/request", reference=request.id).text
        company.halts.waive(request.id, reason="no account here")
        assert company.concerns() == []
        assert company.fides.run(request).json() == {"halt": False}


def test_a_wait_outlasts_a_restore_and_its_entries_verify_in_a_bundle(start, tmp_path):
    with start(journal="journal") as company:
        assert company.command("backup", "--out", str(tmp_path / "backup")) == 0
        request = company.fides.ask("erasure", external_id="ada")
        company.halts.waive(request.id, reason="the store is being replaced")
        key = company.governor.ledger.verifier_key
    lost = (tmp_path / "ledger").rename(tmp_path / "lost")
    assert company.command("restore", str(tmp_path / "backup"), "--keys", str(lost)) == 0
    with Fides() as fides, Deployment(company.running.config).governor(stores=False) as governor:
        fides.requests, fides.tokens = company.fides.requests, company.fides.tokens
        assert (Resumer(governor.ledger, fides.url, 1).run(), request.status) == (None, "complete")
    assert company.command("evidence", "--out", str(tmp_path / "bundle")) == 0
    assert run(["verify-evidence", str(tmp_path / "bundle"), "--key", key]) == 0


def test_with_two_people_fides_waits_for_the_approval(start):
    with start(approvals=2) as company, company.schedule():
        request = company.fides.ask("erasure", external_id="ada")
        with httpx.Client(base_url=company.running.url, headers=company.running.admin, timeout=60) as api:
            eventually(lambda: api.get("/v1/wrap/approvals").json())
            assert (request.status, "about ada" in texts(company.store)) == ("paused", True)
            [asking] = api.get("/v1/wrap/approvals").json()
            assert api.post(f"/v1/wrap/approvals/{asking['id']}/approve").is_success
        eventually(lambda: request.status == "complete")
        assert "about ada" not in texts(company.store)
