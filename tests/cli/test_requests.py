import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from kit.mem0 import open_mem0, shut
from kit.stores import Store
from quietus.governance import verify_receipt
from quietus.governance.config.deployment import Deployment


def summary():
    with open("out/summary.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def statuses(quietus):
    return {each["reference"]: each["status"] for each in quietus("requests", "list", "--json").json}


@pytest.mark.parametrize(
    ("real", "size"),
    [
        pytest.param(False, 24, id="84 rows"),
        pytest.param(False, 440, id="500 rows", marks=pytest.mark.slow),
        pytest.param(True, 40, id="100 rows on mem0", marks=pytest.mark.slow),
    ],
)
@pytest.mark.timeout(600)
def test_rows_end_in_their_right_states_and_a_second_run_repeats_nothing(quietus, app, tmp_path, real, size):
    store = open_mem0(tmp_path / "mem0") if real else Store()
    people, half = [f"u{n}" for n in range(size)], size // 2
    for person in people:
        store.add(f"tea for {person}", user_id=person, **({"infer": False} if real else {}))
    app.build, deletes, down = lambda: store, Counter(), set(people[half:])
    # The fault lies in the store, below the calls that Quietus makes.
    part, method = (store.vector_store, "delete") if real else (store, "delete_all")
    delete = getattr(part, method)

    def failing(user_id=None, vector_id=None):
        person = user_id or part.get(vector_id).payload["user_id"]
        if person in down:
            raise ConnectionError
        deletes[person] += 1
        return delete(user_id or vector_id)

    setattr(part, method, failing)
    rows = [f"R-{n:03},{person.upper()}@example.com,2026-03-05" for n, person in enumerate(people)]
    rows += rows[:20] + [f"S-{n},who{n}@example.com,2026-03-05" for n in range(30)]
    rows += [f"T-{n},u{n}@example.com,2026-03-06" for n in range(1, 11)]
    Path("list.csv").write_text("\n".join(["reference,email,received", *rows]))
    users = [f"{person}@example.com,{person}" for person in people] + ["who0@example.com,misspelt"]
    Path("users.csv").write_text("\n".join(["email,subject_id", *users]))
    assert quietus("requests", "import", "list.csv", "--map", "users.csv", "--json").json["new"] == size + 40
    with Deployment().governor(stores=False) as governor:
        hold = governor.holds.add("u0", reason="suit")

    assert quietus("requests", "run", "--out", "out").status == 4
    expected = {f"R-{n:03}": "done" if n < half else "still_present" for n in range(size)} | {"R-000": "held"}
    expected |= {f"S-{n}": "unmatched" for n in range(30)} | {f"T-{n}": "done" for n in range(1, 11)}
    assert statuses(quietus) == expected
    assert len(list(Path("out").glob("*.json"))) == half + 9
    first, _ = deletes.copy(), down.clear()
    with Deployment().governor(stores=False) as governor:
        governor.holds.release(hold.id)

    assert quietus("requests", "run", "--out", "out").status == 5
    assert deletes - first == Counter(["u0", *people[half:]])
    assert not (store.vector_store.list()[0] if real else store.rows)
    assert list(Path("out/unconfirmed").iterdir()) == []
    assert Counter(row["status"] for row in summary()) == {"done": size + 10, "unmatched": 30}
    for row in summary():
        assert bool(row["file"]) == (row["status"] == "done")
        if row["file"]:
            receipt = verify_receipt(Path("out", row["file"]).read_text(), app.key)
            assert (receipt.complete, receipt.request["reference"]) == (True, row["reference"])
    if real:
        shut(store)


def test_odd_references_stay_text_and_stay_in_the_folder(quietus, app):
    references = ["../../up", "=1+1", "a;@b", "a/b", "A\\B", "summary", "é" * 200, "<i>"]
    for reference in references:
        assert quietus("requests", "add", reference, "u1").status == 0
    assert quietus("requests", "run", "--out", "out").status == 0
    files = list(Path("out").iterdir())
    assert len({file.name.casefold() for file in files}) == 2 * len(references) + 1
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert {"'=1+1", "a;'@b", "../../up"} < {row["reference"] for row in summary()}


def test_a_run_mends_the_folder_and_tells_of_data_that_came_back(quietus, app):
    quietus("requests", "add", "R-1", "u1")
    quietus("requests", "add", "R-2", "u1", "--kind", "access")
    assert quietus("requests", "run", "--dry-run", "--out", "out").status == 0
    assert (Path("out").exists(), len(app.notes.rows)) == (False, 2)
    assert quietus("requests", "run", "--out", "out").status == 0
    certificate, export = (Path("out", row["file"]) for row in summary())
    assert '"two"' in export.read_text()
    certificate.write_text("{")
    app.notes.rows["u1"] = ["back"]
    quietus("recheck", "u1", "--timeout", 0.1)
    quietus("requests", "run", "--out", "out")
    assert not certificate.exists()
    assert verify_receipt(Path("out/unconfirmed", certificate.name).read_text(), app.key).complete
    assert "still_present" in summary()[0]["note"]


def test_a_person_decides_what_matched_nobody(quietus, app):
    for reference in ("R-1", "R-2"):
        quietus("requests", "add", reference, "--email", f"{reference}@example.com")
    assert quietus("requests", "run", "--out", "out").status == 5
    assert [file.name for file in Path("out").iterdir()] == ["summary.csv"]
    quietus("requests", "resolve", "R-1", "u1", "u2")
    quietus("requests", "extend", "R-1", "--reason", "complex")
    quietus("requests", "close", "R-2")
    assert quietus("requests", "run", "--out", "out").status == 0
    assert (statuses(quietus), app.notes.rows) == ({"R-1": "done", "R-2": "no_data_held"}, {})
    assert "Extension: complex" in quietus("requests", "show", "r-1").out
    assert quietus("requests", "show", "R-9").refused(2, "no request")


def test_every_bad_row_is_named_and_none_is_entered(quietus, app):
    Path("list.csv").write_text("reference,subject_id,received\nA,u1,soon\nB,u2,2026-03-05\nC,,2026-03-05\n")
    ran = quietus("requests", "import", "list.csv", "--json")
    assert (ran.status, [row["line"] for row in ran.json["error"]["rows"]]) == (2, [2, 4])
    assert statuses(quietus) == {}


def test_an_export_says_whether_all_was_read(quietus, app):
    app.notes.down = {"u2"}
    whole, partial = quietus("export", "u1"), quietus("export", "u2")
    assert (whole.status, partial.status, partial.json["complete"]) == (0, 3, False)
    assert '"two"' in json.dumps(whole.json["stores"])


DYING = """
import os, pathlib, signal

class Files:
    def add(self, text, user_id): ...
    def search(self, query, user_id): ...
    def get_all(self, user_id):
        return [path.name for path in pathlib.Path().glob(f"{user_id}.row")]
    def delete_all(self, user_id):
        with open("deletes", "a") as log:
            print(user_id, file=log)
        if self.get_all(user_id):
            os.unlink(f"{user_id}.row")
            if user_id == "u2":
                os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_killed_run_is_finished_by_the_next(quietus):
    quietus("init")
    Path("dying.py").write_text(DYING)
    with Path("quietus.toml").open("a") as file:
        file.write('[stores.files]\nkind = "python"\nfactory = "dying:Files"\n')
    for person in ("u1", "u2", "u3"):
        Path(f"{person}.row").touch()
        quietus("requests", "add", f"R-{person}", person)
    command = [sys.executable, "-m", "quietus.cli", "requests", "run", "--out", "out"]
    assert [subprocess.run(command).returncode for _ in range(2)] == [-9, 0]
    assert Path("deletes").read_text().split() == ["u1", "u2", "u2", "u3"]
    assert len(quietus("receipts", "--json").json) == len(list(Path("out").glob("*.json"))) == 3


def test_a_request_is_refused_reopened_corrected_and_found(quietus, app):
    quietus("requests", "add", "R-1", "u1", "--received", "5 March 2020", "--name", "Ada")
    quietus("requests", "add", "R-2", "u2")
    assert "Reason: unfounded" in quietus("requests", "refuse", "R-1", "--reason", "unfounded").out
    quietus("requests", "withdraw", "R-2", "--reason", "by phone")
    assert statuses(quietus) == {"R-1": "refused", "R-2": "withdrawn"}
    quietus("requests", "reopen", "R-1", "--reason", "a complaint")
    assert "Due: 2020-04-19" in quietus("requests", "correct", "R-1", "--regulation", "ccpa").out
    for options in (
        ["--overdue"],
        ["--status", "open"],
        ["--search", "ADA"],
        ["--to", "2021-01-01"],
        ["--limit", "1"],
    ):
        assert [each["reference"] for each in quietus("requests", "list", *options, "--json").json] == ["R-1"]
    steps = [each["step"] for each in quietus("requests", "history", "R-1", "--json").json]
    assert steps == ["entered", "refused", "reopened", "corrected"]
    assert quietus("requests", "list", "--status", "lost").refused(2, "status must be")


def test_a_run_as_previewed_leaves_what_has_changed_or_is_new(quietus, app):
    quietus("requests", "add", "R-1", "u1")
    Path("preview.json").write_text(quietus("requests", "run", "--dry-run", "--json").out)
    quietus("requests", "add", "R-2", "u1")
    quietus("requests", "resolve", "R-1", "u2")
    run = ("requests", "run", "--out", "out", "--as-previewed")
    assert (quietus(*run, "preview.json").status, statuses(quietus)) == (1, {"R-1": "open", "R-2": "open"})
    quietus("requests", "resolve", "R-1", "u1")
    assert (quietus(*run, "preview.json").status, statuses(quietus)) == (0, {"R-1": "done", "R-2": "open"})
    assert quietus(*run, "quietus.toml").refused(2, "--dry-run --json")
