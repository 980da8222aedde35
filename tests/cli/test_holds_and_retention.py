from pathlib import Path

import pytest

from kit.stores import Store, texts
from quietus.governance import portable
from quietus.governance.config.deployment import Deployment


def configure(text):
    with Path("quietus.toml").open("a") as file:
        file.write(f"[[retention]]\n{text}\n")


def test_a_hold_is_placed_listed_and_released(quietus, app):
    hold = quietus("hold", "add", "u1", "--reason", "suit").out.strip()
    assert [(each["id"], each["subject_id"]) for each in quietus("hold", "list", "--json").json] == [
        (hold, "u1")
    ]
    assert hold in quietus("forget", "u1", "--dry-run").out
    refused = quietus("forget", "u1")
    assert (refused.status, hold in refused.err) == (1, True)
    assert quietus("hold", "add", "--reason", "suit").refused(2, "a subject or on a tag")
    assert quietus("hold", "release", hold).status == quietus("forget", "u1").status == 0


def test_memories_go_by_id_and_by_age(quietus, app):
    app.notes = Store()
    with Deployment().governor() as governor:
        for text in ("one", "two"):
            portable.add(governor.store_set.choose(), text, "u1")
    assert quietus("retention").refused(2, "no rule")
    configure("older_than_days = 0")
    assert quietus("forget-memory", "m0").status == 0
    assert (quietus("retention", "--dry-run", "--json").json["due"], texts(app.notes)) == (1, ["two"])
    assert (quietus("retention").status, texts(app.notes)) == (0, [])


@pytest.mark.parametrize(
    "rule",
    [
        "older_than_days = -1",
        "days = 3",
        'older_than_days = 1\ntags = "a"',
        'older_than_days = 1\nstore = "x"',
    ],
)
def test_a_bad_rule_is_refused(quietus, app, rule):
    configure(rule)
    refused = quietus("retention")
    assert (refused.status, "retention" in refused.err) == (2, True)


def test_a_mistyped_hold_is_warned_of_and_a_release_says_what_it_starts(quietus, app):
    app.notes = Store()
    app.notes.add("older than the ledger", user_id="uma")
    assert "Check its spelling" in quietus("hold", "add", "Uma", "--reason", "suit").err
    hold = quietus("hold", "add", "uma", "--reason", "suit", "--json").json
    assert hold["data_found"] is True
    with Deployment().governor() as governor:
        governor.requests.submit("R-1", "uma")
    assert "would start the erasure request R-1" in quietus("hold", "release", hold["id"], "--dry-run").out
    assert "This starts the erasure request R-1" in quietus("hold", "release", hold["id"]).out
