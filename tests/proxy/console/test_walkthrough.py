"""The console in Chromium, over real Mem0. Each page's screenshot is left in the test's folder."""

import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

from kit.mem0 import files_holding, open_mem0, shut
from kit.needs import missing
from kit.sidecar import serve_asgi
from quietus.governance import Governor
from quietus.governance.auth import Access
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        missing("chromium is not installed")
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with playwright.chromium.launch(executable_path=chromium, args=arguments) as browser:
            yield browser.new_page(viewport={"width": 1000, "height": 470})


def test_a_request_goes_from_upload_to_a_certificate_that_verifies(tmp_path, page):
    def press(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).press("Enter")

    def see(name, text):
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        assert text in page.inner_text("main")
        assert page.evaluate(
            "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]"
            ".every(field => field.labels.length)"
        )

    def download(name):
        with page.expect_download() as started:
            page.get_by_role("link", name=name).press("Enter")
        started.value.save_as(path := tmp_path / started.value.suggested_filename)
        return path

    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    memory = open_mem0(tmp_path / "mem0")
    for subject in ("u1", "u2", "u3"):
        memory.add(f"{subject} keeps bees", user_id=subject, infer=False)
    people = [("u2", "", 40), ("u1", "", 20), ("u3", "", 12), ("", "sam@example.com", 6), ("u5", "", 2)]
    (listed := tmp_path / "list.csv").write_text(
        "reference,subject_id,email,received\n"
        + "".join(
            f"R-{number},{subject},{email},{date.today() - timedelta(days)}\n"
            for number, (subject, email, days) in enumerate(people, 16)
        )
    )
    with (
        Governor(tmp_path / "ledger", {"memories": memory}) as governor,
        serve_asgi(Sidecar(governor, ServeSettings(), {}, Metrics())) as url,
    ):
        key = governor.ledger.verifier_key
        page.goto(f"{url}/v1/wrap/console")
        see("sign-in", "Admin token")
        page.get_by_label("Admin token").fill(Access(governor.ledger).bootstrap())
        press("Sign in")
        press("Upload", "link")
        page.locator("input[type=file]").set_input_files(listed)
        press("Import")
        see("upload", "5 new")
        press("See the requests", "link")
        press("R-17", "link")
        press("Preview")
        see("request-preview", "cannot be undone")
        press("Erase now")
        see("request-done", "Erased and verified")
        certificate = download("Download as JSON")
        assert "R-17" in download("Download as a page").read_text()
        press("See what was read back", "link")
        see("receipt", "history")

        press("Holds", "link")
        page.get_by_label("Subject id").fill("u2")
        page.get_by_label("Reason").fill("Pending dispute")
        press("Place the hold")
        see("holds", "Pending dispute")
        list(governor.requests.run(["R-16", "R-19"]))
        press("Requests", "link")
        press("All (5)", "link")
        see("requests", "On legal hold")
        press("Erase", "link")
        page.get_by_label("Subject id").fill("u3")
        press("Preview")
        see("erase", "What is held on u3")
        press("Erase now")
        press("Timeline", "link")
        page.get_by_label("Subject id").fill("u3")
        press("Show")
        see("timeline", "Erased and verified")
        press("Ledger", "link")
        see("ledger", "Intact")
        press("Sign out")
        page.goto(f"{url}/v1/wrap/console")
        assert page.url.endswith("/sign-in")
        assert not complaints

        page.goto(f"{url}/v1/wrap/docs")
        page.get_by_text("/v1/wrap/readmit", exact=True).wait_for()
        page.screenshot(path=tmp_path / "docs.png")
    shut(memory)
    assert not files_holding(tmp_path / "mem0", "u1 keeps bees")
    assert files_holding(tmp_path / "mem0", "u2 keeps bees")
    quietus = Path(sys.executable).with_name("quietus")
    subprocess.run([quietus, "verify-receipt", certificate, "--key", key, "--subject", "u1"], check=True)
