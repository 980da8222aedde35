import os
import re
import sys
from pathlib import Path

import pytest

from kit.mem0 import shut
from quietus.cli.offline import offline_memory
from quietus.wrap import SubjectForgottenError, wrap


@pytest.mark.parametrize(
    ("subject", "fault", "status", "result"),
    [
        ("u1", None, 0, "downstream verified"),
        ("u1", "down", 3, "unknown"),
        ("u1", "keeps", 4, "still present"),
        ("typo", None, 5, "no data found"),
        ("typo", "down", 3, "unknown"),
    ],
)
def test_forget_and_verify_receipt_exit_by_what_was_proved(quietus, app, subject, fault, status, result):
    if fault:
        getattr(app.notes, fault).add(subject)
    erased = quietus("forget", subject, "--timeout", 0.3, "--requested-by", "dpo", "--json")
    assert (erased.status, erased.json["certificate"]["requested_by"]) == (status, "dpo")
    Path("receipt.json").write_text(erased.out)
    checked = quietus("verify-receipt", "receipt.json", "--key", app.key, "--subject", subject)
    assert checked.status == status
    assert f"Result: {result}\n" in checked.out
    assert "backups expire by" in checked.out
    assert ("Run forget" in checked.out or "forget again" in checked.out) == bool(fault)
    assert app.notes.rows["u2"] == ["three"]


def test_an_erasure_follows_its_dry_run_only_while_nothing_changes(quietus, app):
    def manifest():
        return quietus("forget", "u1", "--alias", "u2", "--dry-run").out.split()[-1]

    stale = manifest()
    app.notes.add("four", "u1")
    refused = quietus("forget", "u1", "--alias", "u2", "--expected-manifest", stale, "--json")
    assert (refused.status, refused.json["error"]["code"], len(app.notes.rows)) == (1, "manifest_changed", 2)
    assert quietus("forget", "u1", "--alias", "u2", "--expected-manifest", manifest()).status == 0
    assert app.notes.rows == {}


@pytest.mark.parametrize("arguments", [["*"], [" "], ["x" * 1025], ["u1", "--alias", ""], ["u1", "--dryrun"]])
def test_bad_arguments_touch_nothing(quietus, app, arguments):
    assert quietus("forget", *arguments).refused(2, "quietus: ")
    assert "error" in quietus("forget", *arguments, "--json").json
    assert (len(app.notes.rows), quietus("log", "--json").json) == (2, [])


def test_rechecking_everyone_exits_by_the_worst_verdict(quietus, app):
    assert quietus("recheck", "--json")[:2] == (0, "[]\n")
    assert quietus("recheck", "u1").status == 2
    assert [quietus("forget", subject).status for subject in ("u1", "u2", "typo")] == [0, 0, 5]
    assert quietus("recheck").status == 0
    app.notes.down.add("u1")
    assert quietus("recheck", "--timeout", 0.3).status == 3
    app.notes.add("restored", "u2")
    again = quietus("recheck", "--json", "--timeout", 0.3)
    verdicts = {each["certificate"]["subject_id"]: each["verdict"] for each in again.json}
    assert (again.status, verdicts) == (4, {"u1": "unknown", "u2": "still_present", "typo": "verified"})


def test_readmitting_and_listing_need_no_store(quietus, app):
    memory = wrap(app.notes, ledger="ledger", name="notes")
    receipt = quietus("forget", "u1", "--json").json
    with pytest.raises(SubjectForgottenError):
        memory.add("back", user_id="u1")
    app.build = sys.exit
    assert quietus("receipts", "u1", "--json").json == [receipt]
    assert quietus("receipts", " u1", "--json").json == []
    assert [quietus("readmit", "u1", "--json").json["readmitted"] for _ in range(2)] == [True, False]
    memory.add("back", user_id="u1")
    assert app.notes.rows["u1"] == ["back"]


def test_users_text_is_neither_markup_nor_escapes(quietus, app):
    text = "[/bold]:smile:\x1b[2J\u202e\nResult"
    shown = r"[/bold]:smile:\x1b[2J\u202e\nResult"
    for arguments in (
        ["forget", text],
        ["receipts"],
        ["recheck"],
        ["readmit", text],
        ["store", "list", "--config", text],
    ):
        ran = quietus(*arguments)
        assert "\x1b" not in ran.out + ran.err
        assert shown in ran.out + ran.err


def test_a_retired_instance_is_no_longer_waited_for(quietus, app):
    wrap(type(app.notes)(), ledger="ledger", name="gone").add("lost", user_id="u1")
    doubted = quietus("forget", "u1")
    assert doubted.status == 3
    assert quietus("store", "retire", "nothing").refused(2, "store list")
    assert quietus("store", "retire", re.search(r"store retire ([\w-]+)", doubted.out)[1]).status == 0
    assert [each["name"] for each in quietus("store", "list", "--json").json if each["retired"]] == ["gone"]
    assert quietus("forget", "u1").status == 0


def test_doctor_fails_a_store_that_drops_writes(quietus, app):
    app.notes.add = lambda text, user_id: None
    ran = quietus("doctor", "--timeout", 0.3, "--json")
    assert (ran.status, ran.json["ok"]) == (1, False)
    assert "no copy class shows it" in ran.json["stores"][0]["problem"]


def test_the_offline_mem0_leaves_its_folder_to_no_child_process(quietus):
    before = os.environ["MEM0_DIR"]
    shut(offline_memory(Path("mem0")))
    assert os.environ["MEM0_DIR"] == before


def test_the_remedies_work_on_a_real_mem0(quietus, app, tmp_path):
    mem0 = offline_memory(tmp_path / "mem0")
    app.build = lambda: mem0
    mem0.add("I live in Berlin.", user_id="u1")
    mem0.add("I left early.", user_id="u2")
    mem0.delete_all(user_id="u2")
    assert "quietus store purge-orphans" in quietus("forget", "u1").out
    assert quietus("store", "purge-orphans", "--json").json == {"removed": {"notes": 2}}
    assert quietus("forget", "u1").status == 0
    assert [each["verdict"] for each in quietus("receipts", " u1 ", "--json").json] == ["unknown", "verified"]
    checkup = quietus("doctor")
    assert checkup.status == 0
    assert re.search(r"memories +yes +verified.*entities +no .*Not covered: backups", checkup.out, re.DOTALL)


@pytest.mark.slow
def test_unclaimed_rows_are_listed_and_claimed(quietus, app, tmp_path):
    mem0 = offline_memory(tmp_path / "mem0")
    app.build = lambda: mem0
    mem0.db.save_messages([{"role": "user", "content": "I live in Berlin."}], "user_id=a%3D")
    assert "quietus store unclaimed" in quietus("forget", "a=").out
    assert "I live in Berlin." in quietus("store", "unclaimed", "a=").out
    [row] = quietus("store", "unclaimed", "a=", "--json").json
    assert quietus("store", "claim", "a=", row["id"]).status == 2
    assert quietus("store", "claim", "a=", row["id"], "--ours").status == 0
    assert quietus("forget", "a=").status == quietus("verify").status == 0
    assert mem0.db.get_last_messages("user_id=a%3D") == []
