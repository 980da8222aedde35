import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from quietus.cli.app import run
from quietus.governance.auth import Access, ForbiddenError, Role, UnauthenticatedError
from quietus.governance.config.deployment import Deployment
from quietus.ledger import Ledger

pytestmark = pytest.mark.on_both


@pytest.fixture
def ledger():
    with closing(Ledger()) as ledger:
        yield ledger


@pytest.mark.folder_only
def test_no_file_holds_a_token_and_a_revocation_undone_in_the_table_shows(ledger):
    access = Access(ledger)
    token = access.create("app", Role.WRITE)
    assert access.identify(token) == "app"
    assert not any(token[8:].encode() in path.read_bytes() for path in ledger.location.glob("*.*"))
    access.revoke("app")
    with pytest.raises(UnauthenticatedError):
        access.identify(token)
    assert ledger.verify().ok
    [grant] = [entry for entry in ledger.entries() if entry.type == "grant"]
    with closing(sqlite3.connect(ledger.location / "ledger.db")) as database, database:
        database.execute("INSERT INTO standing VALUES (?, ?)", (grant["sets"][0], grant.index))
    assert [fault.kind for fault in ledger.verify().faults] == ["table_altered"]


def test_the_first_token_is_made_once_and_not_again_after_a_revocation(ledger):
    with ThreadPoolExecutor(4) as pool:
        [token] = filter(None, pool.map(lambda _: Access(Ledger()).bootstrap(), range(4)))
    access = Access(ledger)
    access.revoke(access.authorize(token, Role.ADMIN))
    assert (access.bootstrap(), access.grants()) == (None, [])


def test_the_environments_token_is_an_admins_and_an_empty_one_is_nobodys(ledger, monkeypatch):
    monkeypatch.setenv("QUIETUS_ADMIN_TOKEN", "sésame\n")
    access = Access(ledger, Deployment().admin_token)
    assert access.authorize("sésame", Role.ADMIN) == "environment"
    assert access.bootstrap() is None
    monkeypatch.setenv("QUIETUS_ADMIN_TOKEN", "")
    for token in ["", "sésame"]:
        with pytest.raises(UnauthenticatedError):
            Access(ledger, Deployment().admin_token).identify(token)


def test_a_flood_of_denials_is_one_entry_and_hides_no_holders(ledger):
    access = Access(ledger)
    token = access.create("app", Role.READ)
    for number in range(100):
        with pytest.raises(UnauthenticatedError):
            access.identify(f"guess {number}")
        with pytest.raises(ForbiddenError):
            access.authorize(token, Role.WRITE)
    denials = [(entry["code"], entry["actor"]) for entry in ledger.entries() if entry.type == "denial"]
    assert denials == [("unauthenticated", None), ("forbidden", "app")]


def test_the_command_line_creates_lists_and_revokes(ledger, capsys):
    def token(*arguments):
        return run(["token", *arguments]), capsys.readouterr().out

    status, printed = token("create", "dpo", "--role", "admin")
    assert (status, Access(ledger).authorize(printed.strip(), Role.ADMIN)) == (0, "dpo")
    for name in ["dpo", "environment", "ada@example.com"]:
        assert token("create", name) == (2, "")
    [listed] = json.loads(token("list", "--json")[1])
    assert listed == {"name": "dpo", "role": "admin", "created": listed["created"]}
    assert [token("revoke", "dpo")[0] == 0 for _ in "12"] == [True, False]
    assert json.loads(token("list", "--json")[1]) == []
