import sqlite3
from contextlib import closing

import pytest

from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.tlog.tree import Frontier, leaf_hash

EDIT = "UPDATE entries SET body = (SELECT body FROM entries WHERE idx = 3) WHERE idx = 2"
FORGE = "INSERT INTO entries SELECT 7, body, hashes FROM entries WHERE idx = 6"
BREAK_PEAK = "UPDATE entries SET hashes = body WHERE idx = 3"


@pytest.fixture(autouse=True)
def _seven_entries(ledger, append):
    append("write", subjects=["a"])
    append("fence", subjects=["a"], sets=["fence/a"])
    append(n=2)
    append(n=3)
    ledger.commit(lambda log: log.certify("receipt", subjects=["a"]))
    append(n=5)
    append(n=6)


def faults(ledger, **options):
    return [(fault.kind, fault.entry) for fault in ledger.verify(**options).faults]


def roll_back(ledger, size, checkpoint):
    def work(log):
        log.sql.execute("DELETE FROM entries WHERE idx >= ?", (size,))
        log.sql.execute("UPDATE head SET checkpoint = ?", (checkpoint,))

    Ledger(ledger.location).commit(work)


def rehash(log):
    tree = Frontier()
    for index, body in log.sql.execute("SELECT idx, body FROM entries ORDER BY idx").fetchall():
        body = body.replace(b'"n":2', b'"n":9')
        row = (body, tree.append(leaf_hash(body)), index)
        log.sql.execute("UPDATE entries SET body = ?, hashes = ? WHERE idx = ?", row)


def test_an_untouched_ledger_verifies_and_reports_progress(ledger):
    steps = []
    result = ledger.verify(anchors=[ledger.checkpoint()], progress=lambda *step: steps.append(step))
    assert (result.ok, result.entries, result.anchors, steps) == (True, 7, 1, [(7, 7)])


@pytest.mark.parametrize(
    ("statement", "kind", "entry"),
    [
        (EDIT, "entry_altered", 2),
        ("UPDATE entries SET body = 'not json' WHERE idx = 5", "entry_altered", 5),
        ("UPDATE entries SET body = '[]' WHERE idx = 0", "entry_altered", 0),
        ("DELETE FROM entries WHERE idx = 0", "entry_missing", 0),
        ("DELETE FROM entries WHERE idx = 3", "entry_missing", 3),
        ("DELETE FROM entries WHERE idx >= 5", "entry_missing", 5),
        ("DELETE FROM entries", "entry_missing", 0),
        (FORGE, "entry_unsigned", 7),
        (BREAK_PEAK, "tree_altered", 3),
        ("UPDATE head SET checkpoint = 'x' || checkpoint", "bad_checkpoint", None),
        ("DELETE FROM head", "bad_checkpoint", None),
        ("DELETE FROM checkpoints", "bad_checkpoint", 4),
        ("UPDATE checkpoints SET checkpoint = 'x'", "bad_checkpoint", 4),
        ("UPDATE checkpoints SET checkpoint = (SELECT checkpoint FROM head)", "bad_checkpoint", 4),
        ("DELETE FROM standing", "table_altered", 1),
        ("UPDATE standing SET idx = 2", "table_altered", 1),
        ("INSERT INTO standing VALUES ('hold/a', 2)", "table_altered", None),
        ("DELETE FROM unsettled", "table_altered", 0),
        ("INSERT INTO unsettled VALUES (3)", "table_altered", 3),
        ("DELETE FROM mentions WHERE idx = 1", "table_altered", None),
        ("UPDATE mentions SET subject = 'b'", "table_altered", None),
        ("INSERT INTO mentions VALUES ('a', 99)", "table_altered", None),
    ],
)
def test_each_fault_is_named_with_its_entry(ledger, tamper, statement, kind, entry):
    tamper(statement)
    assert faults(ledger) == [(kind, entry)]


def test_an_edit_that_is_hashed_again_is_a_rewrite(ledger):
    ledger.commit(rehash)
    assert faults(ledger) == [("log_rewritten", None)]
    with pytest.raises(LedgerUnavailableError, match="damaged"):
        Ledger(ledger.location).commit(lambda log: log.append("note"))


def test_a_fault_is_found_beyond_the_first_page(ledger, tamper):
    ledger.commit(lambda log: [log.append("note", subjects=[f"s{n % 3}"]) for n in range(5100)])
    assert faults(ledger) == []
    tamper("UPDATE entries SET body = '{}' WHERE idx = 5050")
    assert faults(ledger) == [("entry_altered", 5050)]


def test_only_the_given_keys_are_trusted(ledger, tmp_path):
    other = Ledger(tmp_path / "other")
    assert faults(ledger, keys=[other.verifier_key]) == [("bad_checkpoint", None), ("bad_checkpoint", 4)]
    assert faults(ledger, keys=[other.verifier_key, ledger.verifier_key]) == []
    assert faults(ledger, anchors=[other.checkpoint(), "junk"]) == [("bad_anchor", None)] * 2


def test_only_an_anchor_shows_a_rollback_or_a_fork(ledger, append):
    early = ledger.checkpoint()
    append("original")
    late = ledger.checkpoint()
    roll_back(ledger, 7, early)
    assert faults(ledger) == []
    assert faults(ledger, anchors=[early, late]) == [("rolled_back", 7)]
    append("replacement", to=Ledger(ledger.location))
    assert faults(ledger) == []
    assert faults(ledger, anchors=[early, late]) == [("forked", 7)]


@pytest.mark.parametrize("regrown", [0, 1, 3])
def test_a_running_process_does_not_sign_over_a_rollback(ledger, append, regrown):
    early = ledger.checkpoint()
    append("original")
    roll_back(ledger, 7, early)
    for _ in range(regrown):
        append("replacement", to=Ledger(ledger.location))
    with pytest.raises(LedgerUnavailableError, match="rolled back"):
        append()


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(
    "statement",
    [FORGE, BREAK_PEAK, "DELETE FROM entries WHERE idx = 6", "UPDATE head SET checkpoint = ''"],
)
def test_no_receipt_is_signed_over_a_damaged_tree(ledger, tamper, statement, restarted):
    tamper(statement)
    before = ledger.checkpoint()
    with pytest.raises(LedgerUnavailableError, match=r"damaged|not signed by the supplied key"):
        (Ledger(ledger.location) if restarted else ledger).commit(lambda log: log.certify("receipt"))
    assert ledger.checkpoint() == before


def test_later_writes_do_not_make_an_edit_genuine(ledger, append, tamper):
    tamper(EDIT)
    append()
    append(to=Ledger(ledger.location))
    assert faults(ledger) == [("entry_altered", 2)]


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("UPDATE entries SET idx = 9223372036854775807 WHERE idx = 6", "entry_missing"),
        ("INSERT INTO head SELECT 'x' || checkpoint, next_slot FROM head", "bad_checkpoint"),
        ("UPDATE head SET next_slot = -1", "table_altered"),
        ("UPDATE head SET next_slot = 2000000000", "key_destroyed"),
        ("INSERT INTO subjects VALUES ('a', 1, NULL)", "table_altered"),
    ],
)
def test_an_absurd_number_or_a_second_head_is_reported(ledger, tamper, statement, kind):
    tamper(statement)
    assert faults(ledger)[0][0] == kind


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE head SET checkpoint = CAST(x'ff' AS TEXT)",
        "UPDATE head SET next_slot = 'many'",
        "UPDATE standing SET name = CAST(x'ff' AS TEXT)",
        "UPDATE mentions SET idx = CAST(idx AS BLOB)",
        "INSERT INTO subjects VALUES ('a', 'one', 1.5)",
        "DROP TABLE standing",
    ],
)
def test_what_only_sqlite_lets_in_is_reported(ledger, folder, statement):
    with closing(sqlite3.connect(folder / "ledger.db")) as connection, connection:
        connection.execute(statement)
    assert faults(ledger) == [("table_altered", None)]


def test_an_entry_that_is_signed_but_malformed_is_reported(ledger):
    def work(log):
        log.sql.execute(
            "INSERT INTO entries VALUES (7, ?, ?)", (b"[]", log.frontier.append(leaf_hash(b"[]")))
        )

    ledger.commit(work)
    assert faults(ledger) == [("entry_malformed", 7)]
