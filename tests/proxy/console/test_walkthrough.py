"""A day's work in Chromium, from a list of emails to certificates that verify, with no terminal."""

import subprocess
import sys
import zipfile
from datetime import date, timedelta
from pathlib import Path

import pytest

from kit.mem0 import files_holding

pytestmark = pytest.mark.slow


def upload(officer, path, text, button):
    path.write_text(text)
    officer.page.locator("input[type=file]").set_input_files(path)
    officer.press(button)


def test_a_list_goes_from_upload_to_certificates_that_verify(officer, tmp_path):
    complaints, page = [], officer.page
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    for number in (1, 2, 3):
        officer.memory.add(f"u{number} keeps bees", user_id=f"u{number}", infer=False)
    officer.follow("Holds")
    page.locator("#subject_id").fill("u2")
    page.locator("#reason").fill("Pending dispute")
    officer.press("Place the hold")

    officer.follow("Requests")
    officer.follow("Upload a list")
    ages = {1: 20, 2: 40, 3: 27, 4: 6}
    rows = (f"R-{n},user{n}@example.com,{date.today() - timedelta(days)}\n" for n, days in ages.items())
    upload(officer, tmp_path / "list.csv", "Ticket ID,Email,Received\n" + "".join(rows), "Read the list")
    officer.press("Import")
    officer.follow("Today")
    officer.see("today", "R-2", "R-3")
    officer.follow("Requests")
    officer.follow("Upload a map of emails")
    pairs = "".join(f"user{number}@example.com,u{number}\n" for number in (1, 2, 3))
    page.locator("input[type=file]").set_input_files(
        {"name": "users.csv", "mimeType": "text/csv", "buffer": f"email,id\n{pairs}".encode()}
    )
    with page.expect_navigation():
        page.locator("main button").click()
    officer.follow("Requests")
    officer.press("Preview them all")
    page.get_by_text("2 ready to be erased").wait_for()
    officer.press("Erase as previewed")
    page.get_by_role("heading", name="Finished").wait_for()
    zipfile.ZipFile(officer.download("Download all certificates")).extractall(out := tmp_path / "out")
    officer.open("/requests?status=all")
    officer.see("requests", "On legal hold", "Matches nobody", "Done")
    officer.follow("Ledger")
    officer.see("ledger", "Intact")
    assert not complaints

    assert [bool(files_holding(tmp_path / "mem0", f"u{n} keeps bees")) for n in (1, 2, 3)] == [
        False,
        True,
        False,
    ]
    verify = [Path(sys.executable).with_name("quietus"), "verify-receipt"]
    [certificate] = out.glob("R-1_*.html")
    subprocess.run(
        [*verify, certificate, "--key", officer.governor.ledger.verifier_key, "--subject", "u1"], check=True
    )


def test_the_apis_documentation_loads_from_the_sidecar_alone(officer):
    officer.page.goto(f"{officer.url}/v1/wrap/docs")
    assert officer.page.get_by_text("/v1/wrap/readmit", exact=True).inner_text()
