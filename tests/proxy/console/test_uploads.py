import html
import re
from datetime import timedelta

import pytest

from kit.console import hidden, worker
from kit.stores import Store
from quietus.governance import ListMapping
from quietus.governance.requests.intake.uploads import Uploads

EXPORT = """Case,Eingang,Email,Data Subject,Wish,Status
C-1,03/04/2026,ann@example.org,Customer,Right to erasure,approved
C-2,04/04/2026,bob@example.org,Customer,SAR,approved
C-3,05/04/2026,cy@example.org,Customer,Objection,approved
C-4,06/04/2026,di@example.org,Customer,Erasure,denied
"""
PLAIN = b"reference,email,received\nR-1,ann@example.org,2026-01-05\n"


def send(officer, label, text, button, encoding="utf-8"):
    file = {"name": "export.csv", "mimeType": "text/csv", "buffer": text.encode(encoding)}
    officer.page.get_by_label(label).first.set_input_files(file)
    officer.press(button)


def choose(officer, choices):
    for label, option in choices.items():
        officer.page.get_by_label(label).select_option(label=option)


@pytest.mark.slow
def test_an_export_is_mapped_imported_and_read_the_same_way_next_month(officer):
    desk, page = officer.governor.requests, officer.page
    officer.open("/upload")
    officer.see("upload")
    assert "subject_id" in officer.download("Download a template").read_text()
    send(officer, "List", EXPORT, "Read the list")
    officer.see(
        "doubts", "4 erasures", "one value for everybody", '"sar"', '"denied"', "cannot be told apart"
    )
    assert not page.get_by_role("button", name="Import").count()
    choose(officer, {"Read Case as": "Reference", "Read Wish as": "Kind", "Read Status as": "Status"})
    choose(officer, {"Read Data Subject as": "Ignored", "A date such as": "3 April: the day comes first"})
    officer.press("Read again")
    officer.see("values", "cannot answer", "whether to take or skip")
    choose(officer, {"approved means": "Take these rows", "denied means": "Skip these rows"})
    choose(officer, {"Objection means": "Skip these rows"})
    officer.press("Read again")
    page.go_back()
    officer.see("back", "whether to take or skip")
    page.go_forward()
    page.reload()
    officer.see("ready", "1 erasure, 1 access request, 2 skipped", '"Objection": line 4')
    officer.fill("Keep this mapping as", "Portal")
    officer.press("Import")
    officer.see("imported", "2 new")
    page.go_back()
    officer.see("imported-again", "2 new")
    assert [(each.reference, each.kind, each.subject_ids) for each in desk.list()] == [
        ("C-1", "erasure", ()),
        ("C-2", "access", ()),
    ]

    officer.open("/upload")
    choose(officer, {"Kept mapping": "Portal"})
    officer.see("upload-kept")
    send(
        officer, "List", f"{EXPORT}C-5,07/04/2026,ed@example.org,Customer,Erasure,escalated", "Read the list"
    )
    officer.see("new-status", '"escalated"')
    officer.press("Discard the list")
    officer.open("/upload")
    officer.press("Remove Portal")
    assert "Portal" not in officer.see("removed", "removed")

    officer.follow("upload a map of emails and ids")
    send(officer, "Map", "email,id\nann@example.org,*\n", "Match emails")
    officer.see("bad-map", "Line 2: A wildcard")
    send(officer, "Map", "email,id\nAnn@example.org,u1\n", "Match emails")
    officer.see("matched", "1 request matched, 1 not")
    assert desk.get("C-1").subject_ids == ("u1",)


@pytest.mark.slow
def test_import_takes_only_a_reading_that_was_shown(officer):
    officer.open("/upload")
    send(officer, "List", "user_id,received,note\nzoë,2026-01-05,first denied\n", "Read the list", "cp1252")
    officer.see("encoding", "cannot be read as UTF-8")
    choose(officer, {"Encoding": "Western European (cp1252)"})
    officer.press("Read again")
    officer.page.get_by_label("Import the rows whatever note says").check()
    officer.press("Read again")
    choose(officer, {"Regulation, where": "CCPA: 45 days"})
    officer.press("Import")
    officer.see("changed", "Nothing is imported yet", "Warning dismissed", "CCPA sets")
    assert officer.governor.requests.list() == []
    officer.page.get_by_role("button", name="Import").dblclick()
    officer.page.get_by_text("Imported:").wait_for()
    assert [(each.subject_id, each.regulation) for each in officer.governor.requests.list()] == [
        ("zoë", "CCPA")
    ]


def test_an_upload_waits_sealed_for_any_worker_and_is_imported_once(tmp_path):
    with worker(tmp_path, Store(), no_auth=True) as one, worker(tmp_path, Store(), no_auth=True) as other:
        page = one.submit("/upload", files={"list": ("list.csv", PLAIN)})
        assert not any(b"ann@" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
        action = html.unescape(re.search(r'action="([^"]*review[^"]*)"', page.text)[1])
        form = {"csrf": hidden(other.open("/holds"), "csrf"), "step": "import"}
        assert all("1 new" in other.post(action, data=form).text for _ in range(2))
        assert "no longer here" in other.open("/upload/review").text
        assert one.governor.ledger.verify().ok


def test_an_upload_is_destroyed_when_its_time_is_up(tmp_path):
    with worker(tmp_path, Store(), no_auth=True) as browser:
        uploads, later = Uploads(browser.governor.ledger), Uploads(browser.governor.ledger, timedelta(0))
        draft = uploads.draft(key := uploads.add("list.csv", PLAIN), ListMapping())
        uploads.sweep()
        assert (uploads.get(key, draft).data, later.get(key, draft)) == (PLAIN, None)
        later.sweep()
        with browser.governor.ledger.read() as view:
            assert not view.vault.has_sealed(key, "file")
