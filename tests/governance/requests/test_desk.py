import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date

import pytest

from kit import node
from kit.mem0 import files_holding
from kit.postgres import ledger_in
from kit.stores import Store
from quietus.governance import Governor, NotFoundError, verify_receipt
from quietus.governance.receipts.certificate import printable
from quietus.governance.requests.desk import RequestConflictError
from quietus.governance.requests.model import Regulation

pytestmark = pytest.mark.on_both

WORDS = {"email": "Ada@example.com", "name": "Ada Example"}


@pytest.fixture
def store():
    store = Store()
    for subject in ("user-ada", "user-bob"):
        store.add("tea", subject)
    return store


@pytest.fixture
def governor(store, tmp_path):
    with Governor(ledger_in(tmp_path), {"main": store}, watch_days=0) as governor:
        yield governor


@pytest.mark.parametrize(
    ("regulation", "received", "due", "extended"),
    [
        ("GDPR", "2026-03-05", "2026-04-05", "2026-06-05"),
        ("GDPR", "2026-01-31", "2026-02-28", "2026-04-30"),
        ("GDPR", "2024-01-30", "2024-02-29", "2024-04-30"),
        ("CCPA", "2025-12-01", "2026-01-15", "2026-03-01"),
    ],
)
def test_due_dates(regulation, received, due, extended):
    day = date.fromisoformat(received)
    assert [str(Regulation(regulation).due(day, extended=each)) for each in (False, True)] == [due, extended]


def test_a_deadline_is_extended_once_and_only_in_time(governor):
    desk = governor.requests
    desk.submit("late", "user-bob", received=date(2020, 1, 1))
    assert desk.submit("R-1", "user-ada").due < desk.extend("R-1", reason="complex").due
    for reference in ("R-1", "late"):
        with pytest.raises(RequestConflictError):
            desk.extend(reference, reason="again")


@pytest.mark.folder_only
def test_what_names_a_person_is_sealed_and_goes_with_their_keys_even_from_open_duplicates(governor):
    desk = governor.requests
    desk.submit("CASE-0001", "user-ada", **WORDS)
    desk.submit("CASE-0002", "user-ada", **WORDS)
    desk.submit("CASE-0003", email="ADA@example.com")
    desk.submit("CASE-0004", "user-ada", **WORDS)
    desk.resolve("CASE-0004", "user-bob")
    list(desk.run(["CASE-0001"]))
    for word in ("CASE-000", "case-000", "user-ada", "example.com", "Ada Example"):
        assert files_holding(governor.ledger.location, word) == []
    assert all(request.email for request in desk.list())
    governor.recheck("user-ada")
    *gone, other = desk.list()
    assert [(each.email, each.name, each.subject_ids) for each in gone] == [(None, None, ())] * 3
    assert (gone[0].status, other.subject_ids) == ("done", ("user-bob",))
    assert [each.request.status for each in desk.run()] == ["unmatched", "unmatched", "done"]
    assert governor.ledger.verify().ok


def test_the_register_forgets_closed_requests_after_its_period_and_keeps_open_ones(governor):
    desk = governor.requests
    desk.submit("R-1", "user-ada")
    desk.submit("R-2", "stranger")
    list(desk.run())
    assert (desk.expire(24), desk.expire(0), [each.reference for each in desk.list()]) == (0, 1, ["R-2"])
    with pytest.raises(NotFoundError):
        desk.get("R-1")
    assert governor.ledger.verify().ok


def test_an_erasure_waits_for_an_access_request_that_was_received_no_later(governor, store):
    desk, delivered = governor.requests, []
    desk.submit("A", "user-ada")
    desk.submit("B", "user-ada", kind="access", regulation="CCPA")
    assert [each.request.status for each in desk.run()] == ["open", "open"]
    assert "delete_all" not in store.calls
    assert [each.request.status for each in desk.run(deliver=delivered.append)] == ["done", "done"]
    assert "tea" in delivered[0].export.to_json()


def test_runs_at_once_erase_once(governor, store):
    governor.requests.submit("R-1", "user-ada")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: list(governor.requests.run()), range(4)))
    assert (store.calls.count("delete_all"), len(governor.receipts())) == (1, 1)


@pytest.mark.slow
def test_a_run_waits_for_another_process_until_that_one_dies(governor, store, tmp_path):
    script = (
        "import sys; from quietus.ledger import Ledger;"
        "from quietus.governance.requests.processing import desk_lease\n"
        "with desk_lease(Ledger(sys.argv[1])): print('taken', flush=True); input()"
    )
    governor.requests.submit("R-1", "user-ada")
    command = [sys.executable, "-c", script, ledger_in(tmp_path)]
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other,
    ):
        assert other.stdout.readline() == b"taken\n"
        assert [each.request.status for each in governor.requests.run(dry_run=True)] == ["open"]
        run = pool.submit(lambda: list(governor.requests.run()))
        wait([run], 0.5)
        assert store.calls.count("delete_all") == 0
        other.kill()
        assert [each.request.status for each in run.result()] == ["done"]


def test_a_begun_erasure_gives_way_to_a_readmission_until_it_is_resolved_again(governor, store):
    desk, store.lie = governor.requests, True
    desk.submit("R-1", "user-ada")
    assert [each.request.status for each in desk.run(timeout=0.2)] == ["still_present"]
    governor.readmit("user-ada")
    store.lie = False
    [answer] = desk.run()
    assert (answer.request.status, answer.receipt, len(store.rows)) == ("unknown", None, 2)
    assert "readmitted" in answer.problem
    desk.resolve("R-1", "user-ada")
    assert ([each.request.status for each in desk.run()], len(store.rows)) == (["done"], 1)


@pytest.mark.parametrize(
    ("subject", "faults", "title"),
    [
        ("user-ada", {}, "Certificate of erasure"),
        ("user-ada", {"lie": True}, "Not erased: data is still present"),
        ("user-ada", {"throw": {"get_all"}}, "Erasure not confirmed"),
        ("stranger", {}, "No data found"),
    ],
)
def test_only_a_proof_is_printed_as_a_certificate(governor, store, subject, faults, title):
    vars(store).update(faults)
    page = printable(governor.forget(subject, requested_by="<b>dpo", timeout=0.2), "the-key")
    assert f"<h1>{title}</h1>" in page
    assert ("no proof of erasure" in page) == (title != "Certificate of erasure")
    assert "&lt;b&gt;dpo" in page


@pytest.mark.slow
def test_the_typescript_verifier_checks_the_request(governor, tmp_path):
    governor.requests.submit("R-1", "user-ada")
    [answer], key = governor.requests.run(), governor.ledger.verifier_key
    assert verify_receipt(answer.receipt.to_json(), key).request["reference"] == "R-1"
    script = f"""import {{ verifyReceipt }} from "{node.VERIFIER.as_uri()}";
        await verifyReceipt(process.env.RECEIPT, process.env.KEY, {{ subjectId: "user-ada" }});"""

    def accepted(**changes):
        receipt = answer.receipt.to_dict()
        receipt["request"].update(changes)
        ran = node.run(tmp_path, "--input-type=module", "-e", script, RECEIPT=json.dumps(receipt), KEY=key)
        return ran.returncode == 0

    assert [accepted(), accepted(reference="R-2"), accepted(due="2099-01-01")] == [True, False, False]
