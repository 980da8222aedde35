"""What the person receives: a certificate's page, an archive of them, and an export."""

import csv
import io
import json
import re
from zipfile import ZipFile

import pytest

from kit.stores import Store
from quietus.governance import Governor, Issuer
from quietus.governance.actor import acting_as
from quietus.governance.requests.desk import RequestConflictError
from quietus.governance.requests.exports import RequestExport
from quietus.governance.requests.output import Folder
from quietus.ledger import NotGenuineError
from quietus.ledger.admin.rotation import rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.wrap import LegalHoldError, verify_receipt, wrap

pytestmark = pytest.mark.on_both

ACME = Issuer("Acme <Ltd>", "privacy@acme.example\r\n1 High Street")


@pytest.fixture
def store():
    store = Store()
    for subject in "u1", "u1-old", "u2":
        store.add(f"tea for {subject}", user_id=subject)
    return store


@pytest.fixture
def governor(store):
    with Governor(stores={"crm": store}) as governor:
        yield governor


def erased(governor, reference="R-1", ids=("u1", "u1-old")):
    governor.requests.submit(reference, email=f"{ids[0]}@example.com", name="Ada Łovelace")
    governor.requests.resolve(reference, *ids)
    with acting_as(actor="night-shift"):
        [answer] = governor.requests.run([reference], timeout=0.2)
    return answer.receipt


def page_of(governor, receipt, *subject):
    return governor.certificate(receipt.certificate.certificate_id, *subject, issuer=ACME)


def shown(page):
    return re.sub("<[^>]+>", " ", page.partition("<main>")[2].partition("</main>")[0])


def test_the_page_names_the_issuer_and_the_person_and_no_token(governor):
    for receipt in erased(governor), governor.recheck("u1"):
        text = shown(page_of(governor, receipt))
        for fact in "Acme &lt;Ltd&gt;", "privacy@", "Ada Łovelace", "u1@example.com", "u1-old", "R-1":
            assert fact in text
        assert re.search(r"Asked for by\S*\s+The person", text)
        assert not re.search("night-shift|request desk|ledger|store|receipt |_", text.replace("-receipt", ""))


def test_without_a_request_the_page_names_whoever_asked_unless_that_is_a_token(governor):
    with acting_as(actor="night-shift"):
        by_token = governor.forget("u1", requested_by="night-shift")
        by_court = governor.forget("u2", requested_by="The county court")
    assert "night-shift" not in page_of(governor, by_token) + page_of(governor, governor.recheck("u1"))
    assert "The county court" in page_of(governor, by_court)


def test_a_request_that_is_now_somebody_elses_lends_no_name(governor, store):
    store.lie = True
    receipt = erased(governor)
    governor.requests.resolve("R-1", "u2")
    assert "Ada" not in shown(page_of(governor, receipt))


def test_the_page_verifies_as_its_json_does(governor):
    receipt, key = erased(governor), governor.ledger.verifier_key
    page = page_of(governor, receipt)
    for copy in page, page.encode(), page.replace("\n", "\r\n").encode("utf-8-sig"), page.rstrip():
        assert verify_receipt(copy, key, subject_id="u1-old") == receipt
    with pytest.raises(NotGenuineError, match="another subject"):
        verify_receipt(page, key, subject_id="u2")


def test_a_page_with_any_edit_is_refused(governor, tmp_path):
    page, key = page_of(governor, erased(governor)), governor.ledger.verifier_key
    other = page_of(governor, erased(governor, "R-2", ["u2"]))
    proof = page.index("<!-- quietus-receipt")
    edits = [
        page.replace("Ada", "Eve"),
        page.replace("Acme", "Evil"),
        page.replace("</style>", "ul { display: none }</style>"),
        f"<p>Eve too</p>{page}",
        f"{page}<p>Eve too</p>",
        f"{page}{other}",
        page[:proof],
        page[:-20],
        page[:proof] + other[other.index("<!-- quietus-receipt") :],
        page.encode().replace("Ł".encode(), b"\xff"),
        *(f"{page[:at]}~{page[at + 1 :]}" for at in range(0, len(page), 37)),
    ]
    for edited in edits:
        with pytest.raises(NotGenuineError):
            verify_receipt(edited, key)
    with Governor(tmp_path / "other") as stranger, pytest.raises(NotGenuineError, match="another ledger"):
        verify_receipt(page, stranger.ledger.verifier_key)


@pytest.mark.folder_only
def test_a_page_made_after_rotations_verifies_with_the_key_that_it_names(governor):
    rotate(governor.ledger, KeyKind.SIGNING)
    receipt, key = erased(governor), governor.ledger.verifier_key
    rotate(governor.ledger, KeyKind.SIGNING)
    assert key in (page := page_of(governor, receipt))
    assert verify_receipt(page, key) == receipt


def test_after_the_watch_the_page_names_only_an_id_that_is_given(store):
    with Governor(stores={"crm": store}, watch_days=0) as governor:
        receipt = erased(governor)
        governor.recheck("u1")
        for given, named in ((), ()), (("u2",), ()), (("u1",), ("u1",)), (("u1-old",), ("u1-old",)):
            page = page_of(governor, receipt, *given)
            assert tuple(re.findall(r"<bdi>(u\d[^<]*)", page)) == named
            assert ("Ada" in shown(page), "R-1" in shown(page)) == (False, True)
            verify_receipt(page, governor.ledger.verifier_key, subject_id=next(iter(named), None))


def test_a_certificate_tells_of_data_that_came_back_and_is_kept_apart(governor, store, tmp_path):
    receipt, folder = erased(governor), Folder(governor.store_set, tmp_path / "out", ACME)

    def state():
        folder.make_whole({}, lambda *_: None)
        names = {str(each.relative_to(tmp_path / "out")) for each in (tmp_path / "out").rglob("*.*")}
        assert names == set(ZipFile(io.BytesIO(governor.certificates())).namelist())
        title = re.search("<h1>(.*)</h1>", page_of(governor, receipt))[1]
        return title, sum(name.startswith("unconfirmed/") for name in names)

    assert state() == ("Certificate of erasure", 0)
    store.add("back", user_id="u1")
    governor.recheck("u1", timeout=0.1)
    assert state() == ("Not erased: data has come back", 2)
    store.throw = {"get_all"}
    governor.recheck("u1", timeout=0.1)
    assert state() == ("Not erased: data has come back", 2)
    store.throw = set()
    governor.forget("u1")
    assert state() == ("Certificate of erasure", 0)
    assert "came back after this certificate" in page_of(governor, receipt)


def test_the_archive_has_each_chosen_request_under_a_safe_name_of_its_own(governor, store):
    references = ["../../up", "a/b", "a b", "=1+1", "請求", "依頼", "summary"]
    for reference in references:
        erased(governor, reference)
    store.lie = True
    erased(governor, "kept", ["u2"])
    governor.requests.submit("waiting", "u9")
    archive = ZipFile(io.BytesIO(governor.certificates(issuer=ACME)))
    assert len({name.casefold() for name in archive.namelist()}) == 2 * len(references) + 3
    assert all(re.fullmatch(r"(unconfirmed/)?[\w-]+\.\w+", name, re.ASCII) for name in archive.namelist())
    for row in csv.DictReader(io.StringIO(archive.read("summary.csv").decode("utf-8-sig"))):
        assert row["key"] == governor.requests.get(row["reference"].lstrip("'")).key
        assert row["file"].startswith("unconfirmed/") == (row["reference"] == "kept")
        if row["file"]:
            page = archive.read(row["file"].replace(".json", ".html"))
            assert verify_receipt(page, governor.ledger.verifier_key).complete == (row["status"] == "done")
    assert len(ZipFile(io.BytesIO(governor.certificates(status="still_present"))).namelist()) == 3


def test_an_export_has_text_as_written_and_neither_tokens_nor_holds(store):
    text = "茶が好き, أحب الشاي 🍵"
    memory = wrap(store, name="crm", keep_content=True)
    with Governor(stores={"crm": store}) as governor, acting_as(actor="night-shift"):
        memory.add(text, user_id="u1")
        hold = governor.holds.add("u1", reason="lawsuit")
        with pytest.raises(LegalHoldError):
            memory.delete_all(user_id="u1")
        governor.holds.release(hold.id)
        export = governor.export("u1")
    assert {"hold", "release"} <= {each["type"] for each in export.history}
    assert "night-shift" in {each["actor"] for each in export.history}
    for form in export.to_json(), export.to_html():
        assert text in form
        assert not re.search(rf"\\u|night-shift|hold|release|lawsuit|{hold.id}", form)
    assert json.loads(export.to_json())["history"][0].keys() == export.history[0].keys()


def test_an_export_shows_rows_of_any_shape_as_text(governor, store):
    store.answer = ["<b>bare", {"memory": "half \ud83d \x9b", "about": {"pets": [{"name": "Rex"}], "age": 0}}]
    export = governor.export("u1")
    assert json.loads(export.to_json().encode())["stores"][0]["copies"][0]["rows"] == store.answer
    page = export.to_html().encode().decode()
    assert all(each in page for each in ("&lt;b&gt;bare", "About, pets 1, name", "Rex", ">0<"))


def test_a_store_that_answers_with_an_error_makes_an_export_incomplete(governor, store):
    store.answer = {"error": "try later"}
    export = governor.export("u1")
    assert (export.complete, "an incomplete copy" in export.to_html()) == (False, True)


def test_a_review_records_nothing_and_its_download_is_never_an_empty_repeat(governor):
    governor.requests.submit("A-1", "u1", kind="access")
    asked, before = RequestExport(governor.store_set, "A-1", None, 5), governor.ledger.checkpoint()
    confirmation = asked.review().confirmation
    assert governor.ledger.checkpoint() == before
    assert [asked.fetch(confirmation).export.has_data for _ in "12"] == [True, True]
    governor.forget("u1")
    with pytest.raises(RequestConflictError, match="review it again"):
        asked.fetch(confirmation)
