"""Roles, keys, passwords and dumps, through the real command."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

from kit.postgres import as_role, granted, role, run_sql
from kit.sidecar import free_port
from kit.stores import Store
from quietus.cli.app import run
from quietus.ledger import Ledger
from quietus.ledger.keys.keyring import make_keys
from quietus.ledger.location import PostgresUrl, resolve
from quietus.ledger.tlog.note import from_base64
from quietus.wrap import LedgerUnavailableError, SubjectForgottenError, governor, wrap

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]
STORE = '[stores.main]\nkind = "python"\nfactory = "kit.stores:Store"\n'


@pytest.fixture
def url(new_tenant, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("QUIETUS_LEDGER", url := new_tenant())
    return url


def client(program, url, *arguments, **options):
    folder = subprocess.check_output([TESTS.parent / ".ci/postgres", "programs"], text=True).strip()
    return subprocess.check_output(
        [f"{folder}/{program}", "-d", resolve(url).conninfo, *arguments], **options
    )


@pytest.mark.parametrize("table", ["entries", "checkpoints", "mentions"])
def test_the_granted_role_cannot_change_the_log_whatever_it_had_before(url, application_role, table):
    Ledger().close()
    run_sql(url, f"GRANT ALL ON {table} TO {application_role}")
    assert run(["init", "--grant", application_role]) == 0
    own = as_role(url, application_role)
    assert run_sql(own, f"SELECT count(*) FROM {table}") == [(0,)]
    for statement in "UPDATE {} SET idx = 0", "DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}":
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            run_sql(own, statement.format(table))


def test_a_role_that_could_change_the_log_by_another_route_is_refused(url):
    with role() as name:
        Ledger().close()
        with pytest.raises(LedgerUnavailableError, match="--grant"):
            Ledger(as_role(url, name))
        run_sql(url, f"GRANT pg_write_all_data TO {name}")
        for each in name, urlsplit(url).username:
            with pytest.raises(LedgerUnavailableError, match="could change the log"):
                granted(url, each)


@pytest.mark.parametrize("replaced", [["signing.key"], ["root.key"], ["signing.key", "root.key"]])
def test_other_keys_are_refused(url, tmp_path, replaced):
    Ledger().close()
    make_keys(tmp_path / "other")
    for name in replaced:
        ours, theirs = resolve(url).keys / name, (tmp_path / "other" / name).read_text()
        ours.write_text(" ".join([*ours.read_text().split()[:2], theirs.split()[2]]))
    with pytest.raises(LedgerUnavailableError, match="key"):
        Ledger()


def test_missing_keys_and_a_newer_schema_are_refused(url):
    with pytest.raises(LedgerUnavailableError, match="quietus keygen"):
        Ledger(url.partition("&keys=")[0])
    Ledger().close()
    run_sql(url, "UPDATE ledger SET version = 999")
    with pytest.raises(LedgerUnavailableError, match="newer Quietus"):
        Ledger()


def test_keys_rotate_and_no_key_or_text_is_in_the_database(url):
    (memory := wrap(Store())).add("oolong", user_id="ada-l")
    keys = resolve(url).keys
    for kind in "root", "signing":
        assert run(["keygen", str(keys), "--add", kind]) == run(["keys", "rotate", kind]) == 0
    assert memory.forget("ada-l").complete
    assert run(["verify"]) == 0
    dump = client("pg_dump", url, "-n", resolve(url).schema, text=True)
    encoded = [line.split()[2] for path in keys.glob("*.key") for line in path.read_text().splitlines()]
    assert (len(encoded), b"key_rotation".hex() in dump) == (4, True)
    for text in *encoded, "oolong", "ada-l":
        assert text not in dump
        assert text.encode().hex() not in dump
    assert not any(from_base64(each).hex() in dump for each in encoded)


def test_an_erasure_outlives_the_restore_of_an_older_dump(url, tmp_path, monkeypatch):
    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))
    assert run(["init"]) == 0
    (memory := wrap(Store())).add("tea", user_id="u1")
    governor(memory).ledger.flush()
    dump = client("pg_dump", url, "-Fc", "-n", resolve(url).schema)
    assert memory.forget("u1").complete
    client("pg_restore", url, "--clean", "--single-transaction", input=dump)
    with pytest.raises(LedgerUnavailableError, match="replay"):
        wrap(Store(), ledger=Ledger()).add("tea", user_id="u1")
    assert run(["restore", "--replay-only"]) == run(["verify"]) == 0
    with pytest.raises(SubjectForgottenError):
        wrap(Store(), ledger=Ledger()).add("tea", user_id="u1")


def test_no_command_shows_or_stores_the_password(url, capsys, caplog):
    password = urlsplit(url).password
    assert run(["init", "--json"]) == 0
    with Path("quietus.toml").open("a") as file:
        file.write(STORE)
    assert (run(["forget", "u1", "--json"]), run(["verify", "--json"])) == (5, 0)  # No data was found.
    assert run(["verify", "--ledger", url.replace(password, f"{password}x")]) != 0
    run(["backup", "--out", "backup"])
    shown = [*capsys.readouterr(), caplog.text, repr(vars(Ledger())), Path("quietus.toml").read_text()]
    assert (password in str(shown), "unexpected" in str(shown)) == (False, False)
    Path("quietus.toml").write_text(f"ledger = {json.dumps(url)}")
    assert run(["verify"]) == 0
    warning = capsys.readouterr().err + caplog.text
    assert ("move it to PGPASSWORD" in warning, password in warning) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:hunter2",
        "postgresql://app:hunter2/db",
        "postgresql://app:a/hunter2@127.0.0.1/db",
        "postgresql://app:a@hunter2@127.0.0.1/db",
        "postgresql://127.0.0.1:1?password=a@hunter2",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_mistyped_url_is_refused_unquoted(text):
    with pytest.raises(LedgerUnavailableError) as refusal:
        resolve(text)
    assert "hunter2" not in str(refusal.value)


def test_a_url_is_shown_with_all_but_its_password():
    text = "postgresql://app@[::1]:5432,b/db?target_session_attrs=read-write"
    assert str(PostgresUrl.parse(f"{text}&password=hunter2")) == text


def test_two_workers_serve_a_url(url):
    Path("quietus.toml").write_text(STORE)
    command = [Path(sys.executable).with_name("quietus"), "serve", "--workers", "2", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    with subprocess.Popen([*command, "--port", str(free_port())], env=environment, **pipes) as server:
        try:
            told = ""
            while not told.rstrip(" ").endswith(("\n}\n", '"}\n')) and (line := server.stdout.readline()):
                told += line
            ready = json.loads(told)
            headers = {"authorization": f"Bearer {ready['admin_token']}"}
            with httpx.Client(base_url=f"{ready['url']}/v1/wrap", headers=headers, timeout=60) as api:
                assert api.post("forget/u1").json()["complete"]
                assert api.post("add", json={"text": "tea", "subject_id": "u1"}).is_client_error
        finally:
            server.terminate()
        told += "".join(server.communicate(timeout=60))
    assert (urlsplit(url).password in told, "Traceback" in told, Ledger().verify().ok) == (False, False, True)
