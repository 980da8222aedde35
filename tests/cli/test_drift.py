from kit.stores import Store, texts
from quietus.governance.config.deployment import Deployment
from quietus.wrap import governor, provenance, wrap


def test_the_exit_status_tells_drift_from_doubt(quietus, app):
    assert quietus("baseline").status == quietus("drift").status == 3
    assert quietus("baseline", "--subject", "u1").status == 0
    clean = quietus("drift")
    assert (clean.status, "only the subjects that the ledger knows" in clean.out) == (0, True)
    app.notes.rows["u1"].append("one")
    found = quietus("drift", "--json")
    assert (found.status, [each["change"] for each in found.json["stores"][0]["drift"]]) == (1, ["added"])
    app.notes.down.add("u1")
    assert quietus("drift").status == 3


def test_forget_shows_what_was_derived_and_erases_it_when_told(quietus, app):
    app.notes = Store()
    with Deployment(None, None).governor(stores=False) as keeper:
        memory = wrap(app.notes, ledger=keeper.ledger, name="notes")
        with provenance(derives_from=[memory.add("own", user_id="u1")["results"][0]["id"]]):
            memory.add("summary", user_id="team")
        governor(memory).close()
    assert "--derived" in quietus("forget", "u1", "--dry-run").out
    assert "own data verified, 1 derived not erased" in quietus("forget", "u1").out
    assert "downstream verified" in quietus("forget", "u1", "--derived").out
    assert texts(app.notes) == []
