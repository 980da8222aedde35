"""What the command line shows of a receipt is what was signed, and misleads nobody."""

import html
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kit.stores import Store
from quietus.governance import Governor
from quietus.ledger import LedgerUnavailableError
from quietus.wrap import governor, wrap


def call_verified(folder):
    """Edit each stored receipt so that it says `verified`."""
    edit = "replace(CAST(body AS TEXT), '\"still_present\"', '\"verified\"')"
    with closing(sqlite3.connect(folder / "ledger.db")) as database, database:
        database.execute(f"UPDATE entries SET body = CAST({edit} AS BLOB)")


def test_an_id_with_no_data_is_pointed_out_in_text_and_beside_the_json(app, quietus):
    for options in ["--dry-run"], []:
        assert 'No data was found under "U1"' in quietus("forget", "U1", "--alias", "u2", *options).out
    done = quietus("forget", "U1", "--alias", "u2", "--json")
    assert (done.status, 'No data was found under "U1"' in done.err) == (0, True)
    assert "no data under 1 of 2 ids" in quietus("receipts").out
    Path("receipt.json").write_text(done.out)
    check = "verify-receipt", "receipt.json", "--key", app.key, "--subject"
    assert [quietus(*check, name).status for name in ("U1", "u2", "u1")] == [0, 0, 1]


def test_the_desk_points_out_an_id_with_no_data(app, quietus):
    quietus("requests", "add", "R-1", "U1")
    quietus("requests", "resolve", "R-1", "U1", "u2")
    assert 'under "U1"' in quietus("requests", "run", "--dry-run").out
    [answer] = quietus("requests", "run", "--out", "out", "--json").json
    assert answer["ids"] == [{"id": "U1", "data_found": False}, {"id": "u2", "data_found": True}]
    assert "No data was found under" in Path("out/summary.csv").read_text()


def test_an_old_certificate_names_a_key_that_accepts_it(app, quietus):
    for reference, subject in ("R-1", "u1"), ("R-2", "u2"):
        quietus("requests", "add", reference, subject)
        quietus("requests", "run", "--out", "out")
        assert quietus("keys", "rotate", "signing").status == 0
    quietus("requests", "run", "--out", "later")
    pages = sorted(Path("later").glob("*.html"))
    keys = [html.unescape(re.findall("<code>(.+)</code>", page.read_text())[-1]) for page in pages]
    assert len(set(keys)) == 2
    for page, key in zip(pages, keys, strict=True):
        assert quietus("verify-receipt", page.with_suffix(".json"), "--key", key).status == 0


def test_an_edited_receipt_is_not_handed_out(app, quietus):
    app.notes.keeps.add("u1")
    receipt = quietus("forget", "u1", "--timeout", "0.2", "--json").json
    folder = Path(quietus("init", "--json").json["ledger"])
    call_verified(folder)
    for arguments in [], ["u1"]:
        assert quietus("receipts", *arguments).refused(1, "is not what was signed")
    assert quietus("timeline", "u1").refused(1, "is not what was signed")
    with Governor(folder) as rules, pytest.raises(LedgerUnavailableError, match="quietus verify"):
        rules.receipt(receipt["certificate"]["certificate_id"])
    with (
        Governor(folder, {"notes": app.notes}) as rules,
        pytest.raises(LedgerUnavailableError, match="signed"),
    ):
        rules.export("u1")


def test_an_edited_receipt_is_not_signed_again_by_an_erasure_that_cites_it(tmp_path):
    a, b = (wrap(Store(lie=name == "b"), ledger=tmp_path / "ledger", name=name) for name in "ab")
    b.add("tea", user_id="u1")
    assert b.forget("u1", timeout=0.2).verdict == "still_present"
    governor(b).close()
    call_verified(tmp_path / "ledger")
    with pytest.raises(LedgerUnavailableError, match="is not what was signed"):
        a.forget("u1", timeout=0.2)
