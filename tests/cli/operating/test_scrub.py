import os
import sys
from pathlib import Path

import pytest

from kit.files.segments import Segments, adapted, holds_bytes


@pytest.fixture
def rows(app, quietus, tmp_path):
    client = Segments(tmp_path / "rows")
    client.add("Ann likes tea", user_id="ann")
    app.build = lambda: adapted(client)
    assert "nothing is due" in quietus("scrub").out
    assert "dead rows" in quietus("forget", "ann").out
    return client.folder


def test_the_plan_comes_before_the_scrub_and_later_receipts_show_it(quietus, rows):
    planned = quietus("scrub", "--dry-run", "--json")
    assert [each["status"] for each in planned.json] == ["due"]
    assert "Locks: Writes wait." in planned.err
    assert holds_bytes(rows, "tea")

    done = quietus("scrub")

    assert done.status == 0
    assert done.out.index("Locks: Writes wait.") < done.out.index("notes: scrubbed")
    assert "Rotate the log." in done.out
    assert not holds_bytes(rows, "tea")
    shown, _, not_covered = quietus("recheck", "ann").out.partition("Not covered")
    assert "Scrubbed since: notes" in shown
    assert "dead rows" not in not_covered


@pytest.mark.parametrize(
    ("typed", "flags", "status"), [("\n", (), 1), ("y\n", (), 0), ("n\n", ("--yes",), 0)]
)
def test_on_a_terminal_it_asks_first(quietus, rows, monkeypatch, typed, flags, status):
    keyboard, terminal = os.openpty()
    with open(keyboard, "w") as keys, open(terminal) as stdin:
        print(typed, end="", file=keys, flush=True)
        monkeypatch.setattr(sys, "stdin", stdin)
        assert quietus("scrub", *flags).status == status
    assert holds_bytes(rows, "tea") is bool(status)


def test_a_bundle_and_a_restore_cope_with_a_scrub_which_no_receipt_cites_after_that(quietus, app, rows):
    config = Path("quietus.toml")
    config.write_text(f'journal = "journal"\n{config.read_text()}')
    assert quietus("scrub").status == 0
    assert quietus("backup", "--out", "saved").status == 0
    assert "dead_rows" not in quietus("recheck", "ann", "--json").json["not_covered"]
    assert quietus("evidence", "--out", "bundle").status == 0
    assert quietus("verify-evidence", "bundle", "--key", app.key).status == 0

    assert quietus("restore", "saved", "--replace").status == 0

    assert quietus("verify").status == 0
    assert "dead_rows" not in quietus("receipts", "ann", "--json").json[-1]["not_covered"]
    assert "dead_rows" in quietus("recheck", "ann", "--json").json["not_covered"]
    assert [each["status"] for each in quietus("scrub", "--json").json] == ["scrubbed"]
