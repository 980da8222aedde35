"""A restore that replays the two-person rule keeps out the releases that would ignore it."""

import sqlite3
from contextlib import closing

import pytest

from quietus.cli.app import run
from quietus.governance import Governor
from quietus.governance.approvals.setting import require_two

pytestmark = pytest.mark.slow


def test_a_replayed_rule_raises_the_version_of_the_ledger(tmp_path, monkeypatch):
    ledger, backup, restored = (str(tmp_path / name) for name in ("ledger", "backup", "restored"))
    Governor(ledger).close()
    monkeypatch.setenv("QUIETUS_JOURNAL", str(tmp_path / "journal"))
    assert run(["backup", "--out", backup, "--ledger", ledger]) == 0
    with Governor(ledger) as governor:
        require_two(governor.ledger)
    assert run(["restore", backup, "--keys", ledger, "--ledger", restored]) == 0
    for folder in ledger, restored:
        with closing(sqlite3.connect(f"{folder}/ledger.db")) as database:
            assert database.execute("SELECT version FROM ledger").fetchone()[0] >= 3
