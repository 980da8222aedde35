"""The check page in Chromium, and the agreement of the verifiers in Python, Node and the browser."""

import json
import re
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import httpx
import pytest
from company import verifier_cases
from company.verifier_cases import MARKUP

from kit import needs, node
from kit.console import JARGON, worker
from kit.stores import Store
from quietus.governance.receipts.signed_page import SignedPage, is_page
from quietus.wrap import QuietusError, verify_receipt

pytestmark = pytest.mark.slow

ANSWER = """async (verifyReceipt, { text, bytes, key, subject, scope }) => {
  const document = text ?? Uint8Array.from(atob(bytes), (each) => each.charCodeAt(0));
  try {
    const about = { subjectId: subject ?? undefined, scope: scope ?? undefined };
    const { receipt, ids, page, provesErasure } = await verifyReceipt(document, key, about);
    return { receipt, ids, page, provesErasure };
  } catch (error) {
    if (error.name !== "NotGenuineError") throw error;
    return null;
  }
}"""


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    return {each.name: each for each in verifier_cases.stored(folder) + verifier_cases.issued(folder)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "check.html"
    path.write_bytes(subprocess.check_output([Path(sys.executable).with_name("quietus"), "check-page"]))
    return path


@pytest.fixture
def context():
    from playwright.sync_api import sync_playwright

    arguments = ["--host-resolver-rules=MAP plain.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=needs.program("chromium"), args=arguments) as browser,
    ):
        yield browser.new_context()


def in_python(case):
    try:
        receipt = verify_receipt(case.document, case.key, subject_id=case.subject, scope=case.scope)
    except QuietusError:
        return None
    page = SignedPage.parse(case.document) if is_page(case.document) else None
    return {
        "receipt": receipt.to_dict(),
        "ids": [{"id": each.id, "dataFound": each.data_found} for each in receipt.ids],
        "page": page and {"says": page.says, "cameBack": page.came_back},
        "provesErasure": receipt.complete and receipt.data_found and not (page and page.came_back),
    }


def as_json(cases):
    def content(document):
        return {"text": document} if isinstance(document, str) else {"bytes": b64encode(document).decode()}

    return json.dumps(
        [{**content(e.document), "key": e.key, "subject": e.subject, "scope": e.scope} for e in cases]
    )


def in_node(cases_file):
    node.install_package(cases_file.parent)
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ verifyReceipt }} from "quietus";
        const cases = JSON.parse(readFileSync(process.argv[1], "utf8"));
        console.log(JSON.stringify(await Promise.all(cases.map((each) => ({ANSWER})(verifyReceipt, each)))));
    """
    done = node.run(cases_file.parent, "--input-type=module", "-e", script, cases_file)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def in_chromium(context, saved, cases_file):
    """Imports the page's own script again, which the page's policy would forbid, to reach its verifier."""
    page = context.browser.new_context(bypass_csp=True).new_page()
    page.goto(saved.as_uri())
    page.set_input_files("#file", cases_file)
    script = f"""async () => {{
        const source = document.querySelector("script[type=module]").textContent;
        document.body.append(Object.assign(document.createElement("p"), {{ id: "not-started" }}));
        const url = URL.createObjectURL(new Blob([source], {{ type: "text/javascript" }}));
        const {{ verifyReceipt }} = await import(url);
        const cases = JSON.parse(await document.getElementById("file").files[0].text());
        return JSON.stringify(await Promise.all(cases.map((each) => ({ANSWER})(verifyReceipt, each))));
    }}"""
    return json.loads(page.evaluate(script))


def test_the_three_verifiers_agree_on_every_fixture_and_1000_alterations(documents, context, saved, tmp_path):
    originals = list(documents.values())
    altered = verifier_cases.altered(originals, 1000, seed=1)
    cases = [*originals, *verifier_cases.about_someone(originals), *altered]
    (cases_file := tmp_path / "cases.json").write_text(as_json(cases))
    expected = list(map(in_python, cases))

    assert not [
        e.name for e, answer in zip(cases, expected, strict=True) if e.genuine not in (None, bool(answer))
    ]
    assert 150 < sum(map(bool, expected[-1000:])) < 400
    assert {answer["receipt"]["version"] for answer in expected if answer} == {1, 2, 3}
    for answers in in_node(cases_file), in_chromium(context, saved, cases_file):
        compared = zip(cases, expected, answers, strict=True)
        assert not [
            (case.name, case.subject, bool(ours)) for case, ours, theirs in compared if ours != theirs
        ]


def check(page, document, key, subject=""):
    """Fill in the form as a reader does, and return the result's colour, title and whole text."""
    data = document.encode() if isinstance(document, str) else document
    page.set_input_files("#file", {"name": "file", "mimeType": "text/plain", "buffer": data})
    page.fill("#key", key)
    page.fill("#subject", subject)
    page.press("#subject", "Enter")
    return result(page)


def result(page):
    return page.locator("#result > div").evaluate(
        "banner => [banner.className, banner.firstChild.textContent, banner.parentNode.innerText]"
    )


ERASED = "Genuine: the data was erased"
FINDINGS = {
    "request page": ("good", ERASED, "R-17"),
    "rotated": ("good", ERASED, "Data may have come back"),
    "sealed-v1": ("good", ERASED, "backups"),
    "markup page": ("good", ERASED, MARKUP),
    "unknown page": ("limited", "Genuine, but the result is unknown", "did not answer"),
    "still present": ("bad", "Genuine, but data is still present", "no proof"),
    "came back page": ("bad", "Genuine, but the data has come back", "Data was found again"),
    "no data": ("limited", "Genuine, but no data was found", "misspelt"),
    "memory": ("limited", "Genuine, but only about some data", "not the erasure of a person"),
    "scope": ("limited", "Genuine: one group of records was erased", "run_id=s1"),
    "correction": ("good", "Genuine: one memory was corrected", "not the erasure of a person"),
    "review": (
        "limited",
        "Genuine: other people's records were reviewed, with reservations",
        "mem0”: none found but any that the reviewer kept",
    ),
    "aliases": ("limited", f"{ERASED}, with reservations", "1 of its 2 ids"),
    "derived": ("limited", f"{ERASED}, with reservations", "may remain: 1"),
    "nobody page": ("limited", f"{ERASED}, with reservations", "names nobody"),
}


def test_the_saved_page_says_offline_what_each_document_proves(documents, context, saved):
    context.set_offline(True)
    page, requests, complaints = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(saved.as_uri())
    assert "Never copy the key from the certificate" in page.inner_text("main")
    for name, (tone, title, words) in FINDINGS.items():
        *headline, text = check(page, documents[name].document, documents[name].key)
        assert headline == [tone, title], name
        assert words in text, name
        assert "unless the key really is the organisation's" in text, name
        assert not JARGON.search(text), name
        assert not re.search("undefined|null|Invalid", text), name
        assert page.locator("img").count() == 0

    ada, scope, nobody = (documents[name] for name in ("erasure page", "scope", "nobody"))
    assert "Check a certificate" in ada.document
    assert check(page, "\ufeff" + ada.document.replace("\n", "\r\n"), f" {ada.key} \r\n", "ada")[1] == ERASED
    page.fill("#subject", "bob")
    assert page.inner_text("#result") == ""
    assert check(page, scope.document, scope.key, "s1")[1].startswith("Genuine")
    unknown = documents["unknown page"].document
    for arguments, title in [
        ((unknown.replace("Erasure not confirmed", "Certificate of erasure"), ada.key), "Do not rely"),
        ((ada.document, scope.key), "this key did not sign"),
        ((ada.document, ada.key[:-1]), "not a whole key"),
        ((ada.document, ada.key, "bob"), "not about the id"),
        ((nobody.document, nobody.key, "uma"), "names nobody"),
        ((f"[{scope.document}, {scope.document}]", scope.key), "several receipts"),
        ((b"%PDF-1.7\n\xe2\xe3", ada.key), "carries no proof"),
    ]:
        tone, shown, text = check(page, *arguments)
        assert title in shown
        assert tone != "good", title
        assert "genuine" not in text.lower(), title
    assert (requests, complaints) == ([saved.as_uri()], [])


def test_the_sidecar_serves_it_to_anyone_and_it_never_checks_less_than_all(
    documents, context, saved, tmp_path
):
    page, ada = context.new_page(), documents["erasure page"]
    with worker(tmp_path, Store()) as client:
        url = f"{str(client.base_url).rstrip('/')}/v1/wrap/check"
        assert httpx.get(url).content == saved.read_bytes()
        page.goto(url)
        assert check(page, ada.document, ada.key)[1] == ERASED
        for address in url, saved.as_uri():
            page.goto(address)
            attempt = "url => fetch(url, { mode: 'no-cors' }).then(() => 'sent', () => 'forbidden')"
            assert page.evaluate(attempt, url) == "forbidden"

        page.goto(url.replace("127.0.0.1", "plain.test"))
        assert result(page)[1] == "Nothing was checked: this connection is not secure"
        assert not page.is_visible("#form")

    page.add_init_script(
        "crypto.subtle.importKey = () => Promise.reject(new DOMException('', 'NotSupportedError'))"
    )
    page.goto(saved.as_uri())
    assert result(page)[1] == "Nothing was checked: this browser cannot check signatures"
    assert not page.is_visible("#form")

    page = context.browser.new_context(java_script_enabled=False).new_page()
    page.goto(saved.as_uri())
    assert page.is_visible("#not-started")
    assert page.is_disabled("#key")
