"""A release writes a ledger, a journal, a backup and a bundle, and today's code goes on using each.

Every test gets its own copy of what the release left. Only public names, the command line and HTTP
are used, since those are what a user who upgrades has.
"""

import json
import os
import secrets
import shutil
from contextlib import ExitStack, chdir, contextmanager
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
from compatibility.application import AT_ONCE, Notes, open_notes, remember
from compatibility.releases import HERE
from compatibility.releases import THIS_PYTHON as today

from kit.endpoint import endpoint
from kit.needs import postgres_url
from quietus.governance.evidence import verify_evidence
from quietus.wrap import LegalHoldError, RetentionRule, SubjectForgottenError, governor, verify_receipt

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # The first test waits for the release to write.

CONFIG = """
keep_content = true
schedule = {requests_seconds = 0, recheck_seconds = 0, unknown_seconds = 0, retention_seconds = 0}
stores.notes = {kind = "python", factory = "application:Notes"}
"""
# A row with no reference is given one that is derived from the row.
REQUESTS = """reference,subject_id,email,name,received,regulation,kind
R-2,asks-later,,Ann Öst,2026-02-01,GDPR,erasure
R-3,kept,Kept@example.org,,2026-02-02,CCPA,access
,,nobody@example.org,No Body,2026-02-03,GDPR,erasure
"""
FORGOTTEN = ("erased", "erased-alias", "asked", "keyed", "late", "stuck", "unread", "cut-short")
QUESTIONS = [("timeline", "erased"), ("timeline", "kept"), ("as-of", "kept", "2026-03-02", "--valid")]

every_way = pytest.mark.parametrize(
    ("storage", "way"),
    [
        *((storage, way) for storage in ("folder", "postgres") for way in ("as left", "restored")),
        ("folder", "migrated"),
    ],
)
as_left = pytest.mark.parametrize(("storage", "way"), [("folder", "as left"), ("postgres", "as left")])


@contextmanager
def database(template="template0"):
    """Yield the name of a new database. A copy of another stands for a dump or a snapshot of it."""
    name = f"released_{secrets.token_hex(4)}"
    with psycopg.connect(postgres_url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield name
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def url_of(name):
    server = urlsplit(postgres_url())
    query = "&".join(filter(None, [server.query, f"lease=3&keys={Path('keys').absolute()}"]))
    return server._replace(path=f"/{name}", query=query).geturl()


@contextmanager
def working_in(folder):
    """Yield a function that names the ledger, to this process and to those that it starts."""
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("QUIETUS_")]:
            patch.delenv(name)
        patch.setenv("QUIETUS_JOURNAL", str(folder / "journal"))
        yield lambda location: patch.setenv("QUIETUS_LEDGER", str(location))


def rotate(version, key):
    if Path("keys").exists():  # Quietus never changes a supplied key file.
        version.run("keygen", "keys", "--add", key)
    version.run("keys", "rotate", key)


def forget_with_a_key(url, token):
    headers = {"authorization": f"Bearer {token}", "idempotency-key": "ticket-4711"}
    return httpx.post(f"{url}/v1/wrap/forget", json={"subject_id": "keyed"}, headers=headers, timeout=60)


def write_everything(release, back_up):
    """Have the release do a deployment's work in the current folder, and return what it said."""
    shutil.copy(HERE / "application.py", ".")
    Path("quietus.toml").write_text(CONFIG)
    Path("requests.csv").write_text(REQUESTS, encoding="utf-8")
    release.run("init")
    said = SimpleNamespace(first_key=release.run("key").strip())
    vars(said).update(json.loads(release.script("application.py", "before_the_backup")))
    said.tokens = {
        name: release.run("token", "create", name, "--role", role).strip()
        for name, role in {"admin": "admin", "reader": "read", "revoked": "admin"}.items()
    }
    rotate(release, "root")
    release.run("anchor", "--out", "early-anchors")
    said.backup = back_up()

    release.run("token", "revoke", "revoked")
    rotate(release, "signing")
    release.run("requests", "import", "requests.csv")
    said.holds["subject"] = json.loads(release.script("application.py", "after_the_backup"))["hold"]
    with release.serving() as url:
        said.keyed = forget_with_a_key(url, said.tokens["admin"]).raise_for_status().json()
    release.script("application.py", "crash_in_an_erasure", status=9)
    said.manifest = release.json("forget", "reviewed", "--dry-run")["manifest_hash"]
    said.receipts, said.requests = release.json("receipts"), release.json("requests", "list")
    said.answers = {question: release.json(*question) for question in QUESTIONS}
    said.provenance = release.json("provenance", said.ids["kept"])
    said.log = release.json("log")
    release.run("anchor", "--out", "anchors")
    said.evidence = release.json("evidence", "--out", "bundle")
    return said


@pytest.fixture(scope="session")
def written_by_release(release, tmp_path_factory):
    """Gives what the release said and left on a storage. It writes once for each."""
    written = {}

    def write(storage):
        with working_in(folder := tmp_path_factory.mktemp("written")) as use_ledger:
            if storage == "folder":
                name = None
                use_ledger(folder / "ledger")
                said = write_everything(release, lambda: release.run("backup", "--out", "backup"))
            else:
                release.run("keygen", "keys")
                use_ledger(url_of(name := databases.enter_context(database())))
                said = write_everything(release, lambda: databases.enter_context(database(name)))
        return SimpleNamespace(**vars(said), folder=folder, database=name)

    def once(storage):
        if storage not in written:
            written[storage] = write(storage)
        return written[storage]

    with ExitStack() as databases:
        yield once


@pytest.fixture
def old(written_by_release, storage, way, tmp_path, _own_environment):
    """What the release said. The test runs in a copy of its deployment, taken over in one `way`."""
    old = written_by_release(storage)
    folder = shutil.copytree(old.folder, tmp_path / "deployment")
    with working_in(folder) as use_ledger, ExitStack() as databases:
        if storage == "postgres":
            copy = databases.enter_context(database(old.backup if way == "restored" else old.database))
            use_ledger(url_of(copy))
            if way == "restored":
                today.run("restore", "--replay-only")
        elif way == "restored":
            use_ledger(folder / "restored")
            today.run("restore", "backup", "--keys", "ledger")
        else:
            use_ledger(folder / "ledger")
        if way == "migrated":
            Path("keys").mkdir()
            for key in ("signing.key", "root.key"):
                shutil.copy(Path("ledger", key), "keys")
            today.run("migrate", "--to", url := url_of(databases.enter_context(database())))
            use_ledger(url)
        yield old


@pytest.fixture
def notes(old):
    """The store, wrapped by today's code. Whatever the test does, the ledger must verify afterwards."""
    client = open_notes()
    with governor(client) as keeper:
        yield client
        anchors = [file.read_text() for file in Path("early-anchors").iterdir()]
        report = keeper.ledger.verify(keys=[old.first_key], anchors=anchors)
        assert report.ok, report


def assert_includes(new, old, where="the answer"):
    """A later release may add fields to a document, and reword the sentence in `limit`."""
    if isinstance(old, dict):
        for name in old.keys() - {"limit"}:
            assert name in new, f"{where} has lost {name}"
            assert_includes(new[name], old[name], f"{where}.{name}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for position, pair in enumerate(zip(new, old, strict=True)):
            assert_includes(*pair, f"{where}[{position}]")
    else:
        assert new == old, where


def without_proofs(receipt):
    return {**receipt, "key_rotations": None, "certificate": {**receipt["certificate"], "proof": None}}


@as_left
def test_the_record_reads_as_it_did(old):
    assert today.json("verify", "--key", old.first_key, "--anchor", "anchors")["ok"]
    assert_includes(today.json("log")[: len(old.log)], old.log)
    assert_includes(today.json("provenance", old.ids["kept"]), old.provenance)
    assert [version["text"] for version in old.provenance["versions"]] == [
        "kept likes tea",
        "kept likes coffee",
    ]
    for question, answer in old.answers.items():
        assert_includes(today.json(*question), answer, " ".join(question))


@every_way
def test_receipts_are_fetched_unchanged(old, notes, way):
    assert {receipt["verdict"] for receipt in old.receipts} == {"verified", "unknown", "still_present"}
    for receipt in old.receipts:
        fetched = governor(notes).receipt(receipt["certificate"]["certificate_id"])
        document = verify_receipt(fetched.to_json(), [old.first_key]).to_dict()
        if way == "restored":  # The log holds it again, under a new proof.
            assert without_proofs(document) == without_proofs(receipt)
        else:
            assert document == receipt


@every_way
def test_fences_stand_until_a_readmission(old, notes):
    for subject in FORGOTTEN:
        with pytest.raises(SubjectForgottenError):
            remember(notes, subject)
    assert governor(notes).readmit("erased")
    for subject in ("erased", "erased-alias", "returned", "newcomer"):
        remember(notes, subject)
        assert len(Notes().get_all(subject)) == 1
    assert verify_receipt(notes.forget("erased").to_json(), [old.first_key], subject_id="erased").complete


@every_way
def test_holds_stand_until_they_are_released(old, notes):
    holds = governor(notes).holds
    assert {hold.id: hold.reason for hold in holds.list()} == {
        old.holds["tag"]: "case 17",
        old.holds["subject"]: "case 18",
    }
    for subject, hold in (("held", "subject"), ("tagged", "tag")):
        with pytest.raises(LegalHoldError):
            notes.forget(subject)
        with pytest.raises(LegalHoldError):
            notes.delete(old.ids[subject])
        holds.release(old.holds[hold])
    for subject in ("held", "tagged", "released"):
        assert notes.forget(subject).complete
        assert Notes().get_all(subject) == []


@every_way
def test_the_watch_goes_on_and_unfinished_erasures_are_finished(old, notes):
    keeper = governor(notes)
    assert {"erased", "late", "stuck", "unread"} <= set(keeper.watched())
    assert "returned" not in keeper.watched()
    [erasure] = keeper.receipts("late")
    recheck = keeper.recheck("late")
    assert (recheck.complete, recheck.follows) == (True, erasure.certificate.certificate_id)
    Notes().add("came back", user_id="erased")
    assert keeper.recheck("erased", timeout=1).verdict == "still_present"

    assert Notes().get_all("cut-short")
    finished = {"cut-short": keeper.recheck("cut-short")}
    finished |= {subject: keeper.forget(subject) for subject in ("stuck", "unread")}
    for subject, receipt in finished.items():
        assert (receipt.complete, receipt.data_found, Notes().get_all(subject)) == (True, True, []), subject


@every_way
def test_the_same_request_list_is_known_and_its_requests_are_answered(old, notes):
    assert_includes(today.json("requests", "import", "requests.csv"), {"new": 0, "known": 3})
    requests = governor(notes).requests
    assert requests.submit("R-1", "asked", received=date(2026, 1, 31)).status == "done"
    today_called = {"unmatched": "open"}  # The release called an email unmatched before anyone had looked.
    assert {each.reference: (each.status, str(each.due)) for each in requests.list()} == {
        each["reference"]: (today_called.get(each["status"], each["status"]), each["due"])
        for each in old.requests
    }
    erasure, access = requests.run(["R-2", "R-3"], deliver=lambda answer: None)
    assert (erasure.receipt.complete, erasure.receipt.request["reference"]) == (True, "R-2")
    assert "kept likes coffee" in access.export.to_json()


@every_way
def test_tokens_keep_their_roles(old, way):
    with today.serving() as url:
        answers = {name: forget_with_a_key(url, token) for name, token in old.tokens.items()}
    statuses = {name: answer.status_code for name, answer in answers.items()}
    assert statuses == {"admin": 200, "reader": 403, "revoked": 401}
    if way != "restored":  # The journal holds no idempotency key.
        assert answers["admin"].headers["idempotent-replayed"] == "true"
        assert answers["admin"].json() == old.keyed


@every_way
def test_what_was_declared_about_a_write_still_counts(old, notes):
    keeper = governor(notes)
    [hit] = keeper.cite(notes.search("coffee", user_id="kept")).hits
    assert hit.status == "matches"
    assert keeper.provenance(old.ids["kept"]).versions[0].text == "kept likes tea"
    assert keeper.forget("source", derived=True).derived.count == 1
    assert keeper.apply_retention([RetentionRule(AT_ONCE, tag="chat")]).due == 1
    assert keeper.forget_memory(old.ids["kept"]).verdict == "verified"
    assert keeper.provenance(old.ids["kept"]).versions[0].text is None
    assert [Notes().get_all(subject) for subject in ("source", "team", "chatty", "kept")] == [[]] * 4


@as_left
def test_the_baseline_still_shows_drift(old, notes):
    assert governor(notes).drift(["steady"]).to_dict()["result"] == "no_drift"
    Notes().update(old.ids["steady"], "changed without Quietus")
    assert governor(notes).drift(["steady"]).to_dict()["result"] == "drift"


@as_left
def test_a_dry_run_that_was_reviewed_before_the_upgrade_still_holds(old, notes):
    assert notes.forget("reviewed", expected_manifest=old.manifest).complete


@as_left
def test_the_bundle_verifies(old):
    anchors = [file.read_text() for file in Path("anchors").iterdir()]
    evidence = verify_evidence("bundle", [old.first_key], anchors=anchors)
    assert (evidence.ok, evidence.entries, evidence.unanchored) == (True, len(old.log), 0)
    assert evidence.attention == old.evidence["attention"]
    assert all(evidence.attention[name] for name in ("still_present", "unknown", "unfinished", "held"))
    assert today.json("verify-evidence", "bundle", "--key", old.first_key)["ok"]


@as_left
def test_the_release_can_go_on_after_todays_code_has_written(old, release):
    """As in a rolling upgrade, or after a downgrade."""
    receipts = json.loads(today.script("application.py", "receipts_of_every_kind"))
    for key in ("root", "signing"):
        rotate(today, key)
    today.run("keys", "retire", "root", status=1 if Path("keys").exists() else 0)
    today.run("hold", "release", old.holds["subject"])
    today.run("evidence", "--out", "later-bundle")

    assert release.json("verify", "--key", old.first_key, "--anchor", "anchors")["ok"]
    release.run("verify-evidence", "later-bundle", "--key", old.first_key, status=1)  # It is of version 4.
    assert today.json("verify-evidence", "later-bundle", "--key", old.first_key)["ok"]
    fetched = release.json("receipts")
    assert [name for name, receipt in receipts.items() if receipt not in fetched] == []
    assert release.json("recheck", "request")["complete"]
    for subject in ("held", "their-team"):
        assert release.json("forget", subject)["complete"]
    assert today.json("verify", "--key", old.first_key)["ok"]


@as_left
def test_a_store_at_a_url_is_the_instance_that_the_release_recorded(old, release, storage, monkeypatch):
    """Under a new name, the old instance would never be read, and receipts would stay `unknown`."""

    def instance(version, host):
        monkeypatch.setenv("QUIETUS_HOST", host)
        [store] = version.json("forget", "stranger", "--dry-run", "--config", "remote.toml")["stores"]
        return store["instance"]

    with endpoint(answer=b"[]") as server:
        Path("remote.toml").write_text(f'stores.remote = {{kind = "http", url = "{server.url}"}}')
        first = instance(release, "host-a")
        assert instance(today, "host-a") == first
        assert (instance(today, "host-b") == first) == (storage == "folder")
