import json
import os
import shutil
import sqlite3
import subprocess
import sys
import types
from contextlib import closing
from pathlib import Path

import pytest

from kit.api import entries
from kit.mem0 import files_holding, open_mem0, shut
from kit.stores import Store
from quietus.governance import Governor
from quietus.ledger import Ledger
from quietus.wrap import wrap

# In a process of its own: once this one has forked, a client's copy counts as unread until its process ends.
APPLICATION = """
import sys
from pathlib import Path
from kit.mem0 import open_mem0
from quietus.wrap import wrap

memory = open_mem0(Path(sys.argv[1]))
client = wrap(memory, ledger="ledger") if sys.argv[2] == "True" else memory
client.add("keeps bees", user_id="u1", infer=False)
"""


@pytest.fixture
def app(quietus, monkeypatch):
    module = types.ModuleType("watched_app")
    module.open = lambda: module.store
    monkeypatch.setitem(sys.modules, "watched_app", module)
    Path("quietus.toml").write_text(
        'ledger = "ledger"\n[stores.main]\nkind = "python"\nfactory = "watched_app:open"\n'
    )
    Ledger("ledger").close()
    return module


def verdicts(ran):
    return ran.status, [(each["certificate"]["subject_id"], each["verdict"]) for each in ran.json]


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", [True, False], ids=["after wrapping", "before wrapping"])
def test_restoring_mem0s_files_is_caught_by_the_next_recheck(quietus, app, wrapped):
    folder, backup = Path("mem0").resolve(), Path("backup")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", APPLICATION, folder, str(wrapped)], env=environment, check=True)
    shutil.copytree(folder, backup)
    app.store = open_mem0(folder)
    assert quietus("forget", "u1").status == quietus("recheck").status == 0
    shut(app.store)
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)
    app.store = open_mem0(folder)

    assert verdicts(quietus("recheck", "--json")) == (4, [("u1", "still_present")])
    assert app.store.get_all(filters={"user_id": "u1"})["results"]
    again = quietus("recheck", "--erase", "--json")
    assert verdicts(again) == (0, [("u1", "still_present"), ("u1", "verified")])
    shut(app.store)
    assert files_holding(folder, "keeps bees") == []
    assert len(entries(Ledger("ledger"), "alert")) == 1


def test_a_hold_stops_one_new_erasure_and_not_the_rest(quietus, app):
    app.store = Store()
    config = Path("quietus.toml")
    config.write_text('on_return = "erase"\n' + config.read_text())
    for subject in ("u1", "u2"):
        quietus("forget", subject)
        app.store.add("back", user_id=subject)
    Governor("ledger").holds.add("u1", reason="dispute")
    ran = quietus("recheck", "--json")
    assert verdicts(ran) == (4, [("u1", "still_present"), ("u2", "still_present"), ("u2", "verified")])
    assert "legal hold" in ran.err
    assert [row["user_id"] for row in app.store.rows.values()] == ["u1"]
    assert '"u1"' not in json.dumps([each.fields for each in entries(Ledger("ledger"), "alert")])


@pytest.mark.parametrize(("lie", "status", "verdict"), [(False, 0, "verified"), (True, 4, "still_present")])
def test_an_unknown_delete_of_the_stores_own_is_settled_and_never_fenced(quietus, app, lie, status, verdict):
    app.store = Store(lie=lie)
    memory = wrap(app.store, ledger="ledger")
    memory.add("text", user_id="u1")
    app.store.throw = {"get_all"}
    memory.delete_all(user_id="u1")
    app.store.throw = set()
    assert verdicts(quietus("recheck", "--erase", "--json")) == (status, [("u1", verdict)])
    assert quietus("recheck", "--json").json == []


@pytest.mark.slow
@pytest.mark.parametrize(("known", "verdict"), [(True, "still_present"), (False, "unknown")])
def test_a_recheck_under_a_hold_leaves_deleted_bytes_and_is_not_verified(tmp_path, known, verdict):
    memory = open_mem0(folder := tmp_path / "mem0")
    with Governor(tmp_path / "ledger", {"main": memory}) as governor:
        [row] = memory.add("keeps bees", user_id="u1", infer=False)["results"]
        assert governor.forget("u1").complete
        memory.db.add_history(row["id"] if known else "unheard of", None, "keeps bees", "ADD")
        with closing(sqlite3.connect(folder / "history.db")) as connection, connection:
            connection.execute("PRAGMA secure_delete = OFF")
            connection.execute("DELETE FROM history")
        hold = governor.holds.add("u1", reason="dispute")
        assert governor.recheck("u1").verdict == verdict
        assert files_holding(folder, "keeps bees")
        governor.holds.release(hold.id)
        assert governor.recheck("u1").verdict == "verified"
    shut(memory)
    assert files_holding(folder, "keeps bees") == []


def test_attention_and_the_list_of_receipts_show_what_is_not_verified(quietus, app):
    app.store = Store()
    for subject in ("u1", "u2"):
        quietus("forget", subject)
    app.store.add("back", user_id="u1")
    quietus("recheck")
    [returned] = quietus("receipts", "--verdict", "still_present", "--json").json
    assert returned["certificate"]["certificate_id"] in quietus("attention", "--json").out
    assert len(quietus("receipts", "--newest-first", "--limit", "3", "--json").json) == 3
