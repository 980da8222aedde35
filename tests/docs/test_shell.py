"""The manual's shell blocks run as they are written, but for their hosts and paths."""

import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import openpyxl
import pytest

from kit import manual, needs
from kit.api import bearer
from kit.postgres import run_sql
from kit.servers.databases import new_database
from kit.servers.tsa import authority
from kit.sidecar import sidecar
from kit.simulators.mem0_platform import KEY, Platform
from kit.stores import Store
from quietus.cli.app import run
from quietus.ledger import Ledger
from quietus.wrap import SubjectForgottenError, wrap

pytestmark = pytest.mark.slow

HOME = str(Path.home())
MEMORY = {"messages": [{"role": "user", "content": "I live in Berlin."}], "user_id": "u1"}


def sh(page):
    return manual.blocks(f"docs/{page}.md", "sh")


def toml(page):
    return manual.blocks(f"docs/{page}.md", "toml")[0]


def is_fenced(subject, ledger):
    try:
        wrap(Store(), ledger=Ledger(ledger, create=False)).add("tea", user_id=subject)
    except SubjectForgottenError:
        return True
    return False


@pytest.fixture
def database(reader, monkeypatch):
    """The pages' database, whose owner is the server's user. Its `role` is a name that is yet to be made."""
    server, role = urlsplit(needs.postgres_url()), f"app_{secrets.token_hex(6)}"
    with monkeypatch.context() as home:
        home.setenv("HOME", HOME)
        programs = subprocess.check_output([manual.ROOT / ".ci/postgres", "programs"], text=True).strip()
    monkeypatch.setenv("PATH", programs, prepend=os.pathsep)
    monkeypatch.setenv("PGPASSWORD", server.password)
    with new_database(server.geturl()) as made:
        at = f"{server.hostname}:{server.port}/{re.search(r'own_[0-9a-f]+', made.text)[0]}"
        owner = f"postgresql://{server.username}@{at}"
        reader.stand_ins |= {
            "postgresql://owner@db/app": owner,
            "postgresql://owner@db.internal/quietus": owner,
            "postgresql://quietus_app@db/app": f"postgresql://{role}@{at}",
            "postgresql://db.internal/quietus": f"postgresql://{at}",
            "PGUSER=owner": f"PGUSER={server.username}",
            "quietus_app": role,
            "acme_app": role,
        }
        yield SimpleNamespace(owner=owner, role=role, password=server.password)
    run_sql(server.geturl(), f"DROP ROLE IF EXISTS {role}")


def test_quick_start(reader, monkeypatch):
    _install, make, hand_over = sh("guides/quick-start")
    for line in reader.paste(make, "env\n").splitlines():
        if line.startswith("QUIETUS_"):
            monkeypatch.setenv(*line.split("=", 1))
    manual.run_python("docs/guides/quick-start.md", reader.folder)
    monkeypatch.setenv("KEY", os.environ["QUIETUS_EXPECT_KEY"])
    assert "downstream verified" in reader.paste(hand_over)


def test_cli(reader):
    reader.configure()
    assert "downstream verified" in reader.paste(*sh("reference/cli"))
    assert reader.store.rows["u1"] == []


def test_keys_that_are_supplied(reader):
    add, rotate, _retire = re.findall(
        r"`(quietus key(?:gen|s) [^`]+)`", manual.prose("docs/operating/keys.md")
    )
    reader.paste(sh("operating/keys")[0], "quietus init\n", f"{add}\n{rotate}\n")
    assert not list(Path("ledger").glob("*.key"))
    assert len(Path("keys/root.key").read_text().splitlines()) == 2


def test_keys_that_are_rotated(reader):
    reader.deploy()
    old = Path("ledger/root.key").read_text()
    reader.paste(sh("operating/keys")[1])
    assert old not in Path("ledger/root.key").read_text()


def test_anchors(reader, tmp_path_factory):
    reader.stand_ins["/mnt/worm"] = reader.folder
    first, without_quietus = sh("operating/anchors")
    with authority(tmp_path_factory.mktemp("tsa")) as tsa:
        reader.stand_ins["https://tsa.example/tsr"] = tsa.url
        shutil.copy(tsa.root, "tsa-root.pem")
        reader.deploy(toml("operating/anchors"))
        reader.paste(first)
        assert run(["anchor"]) == 0
    [stamp] = Path("anchors").glob("*.tsr")
    reader.stand_ins["FILE.checkpoint"] = stamp.with_suffix("")
    assert "Verification: OK" in reader.paste(without_quietus)


def test_evidence(reader):
    reader.deploy()
    assert run(["forget", "u1"]) == run(["anchor", "--out", "anchors"]) == 0
    reader.paste(*sh("guides/evidence"))
    assert Path("q1/EVIDENCE.md").exists()


def test_requests(reader):
    reader.deploy()
    book = openpyxl.Workbook()
    for line in manual.blocks("docs/guides/requests.md", "csv")[0].splitlines():
        book.active.append(line.split(","))
    book.save("list.xlsx")
    Path("users.csv").write_text("email,subject_id\nada@example.com,u1\n")
    assert "downstream verified" in reader.paste(*sh("guides/requests"))
    assert reader.store.rows["u1"] == []


def test_request_lists(reader, capsys):
    reader.deploy()
    Path("list.csv").write_text(*manual.blocks("docs/reference/request-lists.md", "csv"))
    assert run(["requests", "import", "list.csv"]) == 0
    capsys.readouterr()
    assert run(["requests", "list", "--json"]) == 0
    assert [each["kind"] for each in json.loads(capsys.readouterr().out)] == ["erasure", "access"]


def test_backup(reader):
    reader.stand_ins["/mnt/other-disk"] = reader.folder
    reader.deploy(toml("operating/backup"))
    back_up, restore = sh("operating/backup")[0].splitlines(keepends=True)
    reader.paste(back_up)
    assert run(["forget", "u1"]) == 0
    Path("keys").mkdir()
    for key in Path("ledger").glob("*.key"):
        shutil.copy(key, "keys")
    Path("ledger").rename("lost")
    reader.paste(restore)
    assert is_fenced("u1", "ledger")


def test_holds(reader):
    reader.deploy(toml("guides/retention"))
    *add_and_list, release = sh("guides/holds")[0].splitlines(keepends=True)
    reader.stand_ins[release.split()[-1]] = reader.paste(*add_and_list).split()[0]
    assert run(["forget", "u1"]) == 1
    reader.paste(release)
    assert run(["hold", "list"]) == run(["retention"]) == run(["forget", "u1"]) == 0


def test_drift_and_the_watch(reader):
    reader.deploy(toml("operating/watch"))
    assert run(["baseline", "--subject", "u1"]) == 0
    reader.paste(*sh("guides/drift"))
    assert run(["forget", "u1"]) == 0
    look, erase = sh("operating/watch")[0].splitlines(keepends=True)
    reader.paste(look)
    reader.store.rows["u1"].append("I am back.")
    reader.paste(erase)
    assert reader.store.rows["u1"] == []


def test_http(reader):
    needs.program("curl")
    with sidecar(reader.folder, {"main": {"kind": "http", "url": reader.store.url}}) as running:
        reader.stand_ins["http://127.0.0.1:8000"] = running.url
        receipt = json.loads(reader.paste(*sh("reference/http")))
    assert (receipt["complete"], receipt["data_found"]) == (True, True)


@pytest.mark.parametrize("has_key", [True, False])
def test_the_sidecar_of_the_typescript_example_erases_only_with_its_key(reader, monkeypatch, has_key):
    monkeypatch.setenv("MEM0_API_KEY", KEY)
    monkeypatch.setenv("QUIETUS_ADMIN_TOKEN", token := secrets.token_hex(32))
    with Platform(survives=()) as platform:
        reader.stand_ins["https://api.mem0.ai"] = platform.url
        words = reader.localised(manual.blocks("examples/typescript/README.md", "sh")[0]).split()
        command = [*(words if has_key else words[:-2]), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as serving:
            try:
                said = ""
                while not (url := re.search(r"Listening on (\S+),", said)):
                    line = serving.stdout.readline()
                    assert line, said
                    said += line
                console = re.search(r"^Console: (\S+)$", said, re.MULTILINE)[1]
                assert "Sign in" in httpx.get(console, follow_redirects=True).text
                assert httpx.post(
                    f"{url[1]}/v3/memories/add/", json=MEMORY, headers={"authorization": f"Token {KEY}"}
                ).is_success
                answer = httpx.post(f"{url[1]}/v1/wrap/forget/u1", headers=bearer(token), timeout=60)
            finally:
                serving.terminate()
    assert (answer.status_code, "has no key" in said) == ((200, False) if has_key else (409, True))


def test_migrate(reader, database):
    reader.deploy()
    assert run(["forget", "u1"]) == 0
    reader.paste(*sh("operating/migrate"))
    assert is_fenced("u1", f"{database.owner}?tenant=acme&keys=ledger")


def test_postgres(reader, database, monkeypatch):
    reader.stand_ins["/etc/quietus"] = reader.folder
    monkeypatch.setenv("DATABASE", database.owner)
    monkeypatch.setenv("QUIETUS_JOURNAL", str(reader.folder / "journal"))
    set_up, dump_and_restore = sh("operating/postgres")
    dump, restore = dump_and_restore.split("\n", 1)
    reader.configure()
    reader.paste(set_up, f"{dump}\nquietus forget u1\n", restore, typed=f"{database.password}\n" * 2)
    assert is_fenced("u1", f"{database.owner}?keys=keys")


def test_tenants(reader, database, monkeypatch):
    run_sql(needs.postgres_url(), f"CREATE ROLE {database.role} LOGIN PASSWORD '{database.password}'")
    monkeypatch.setenv("ACME_MEM0_KEY", KEY)
    with Platform(survives=()) as platform:
        reader.stand_ins |= {
            "https://api.mem0.ai": platform.url,
            "http://127.0.0.1:8888": reader.store.url,
            "/mnt/apart": reader.folder,
        }
        Path("quietus.toml").write_text(reader.localised(toml("operating/tenants")))
        assert platform.answer("POST", "/v3/memories/add/", KEY, MEMORY)[0] == 200
        assert "downstream verified" in reader.paste(
            re.sub(r"(?m)^quietus serve.*", "", *sh("operating/tenants"))
        )
